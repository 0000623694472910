package worker

import (
	"log/slog"
	"time"
)

const drainPoll = 5 * time.Millisecond

// drain returns when the requests have ended and the holds have been fetched. Requests
// have most of the timeout to finish, and the rest is for handing them on and for exiting.
func (s *service) drain(log *slog.Logger) {
	began, timeout := time.Now(), s.cfg.DrainTimeout()
	log.Info("draining", "timeout", timeout)
	// The requests of an engine that has died end as failures, so that routers count the death.
	if s.awaitIdle(began.Add(timeout*8/10)) || s.engine.Healthy() != nil {
		return
	}
	if requests := s.door.handOn(); requests > 0 {
		log.Info("drain_timeout_sec is nearly over, so requests are handed on", "requests", requests)
	}
	if !s.awaitIdle(began.Add(timeout*9/10)) && s.engine.Stats().Holds > 0 {
		log.Warn("holds were not fetched within drain_timeout_sec, so their prompts will be computed again")
	}
}

func (s *service) awaitIdle(deadline time.Time) bool {
	// Requests make holds, so they are looked at first. A stuck engine may never answer.
	for !s.door.shutIfIdle() || s.stalled() == nil && s.engine.Stats().Holds > 0 {
		if time.Now().After(deadline) || s.engine.Healthy() != nil {
			return false
		}
		time.Sleep(drainPoll)
	}
	return true
}

// closeEngine does not wait for a step loop that is stuck, which would keep the process from exiting.
func (s *service) closeEngine() error {
	closed := make(chan struct{})
	go func() {
		s.engine.Close()
		close(closed)
	}()
	for {
		select {
		case <-closed:
			return nil
		case <-time.After(drainPoll):
		}
		if err := s.stalled(); err != nil {
			return err
		}
	}
}
