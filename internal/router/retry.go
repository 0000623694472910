package router

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"time"

	"baton/internal/config"
	"baton/internal/router/placement"
)

const (
	// resetRetries is the least allowance for connections that break, whatever max_retries says.
	resetRetries = 5
	// The pauses before a worker is tried again. Another worker is tried at once.
	retryPause = time.Second
	resetPause = 50 * time.Millisecond
)

// retry runs attempt until it succeeds, or fails in a way that may not be repeated.
func (f *flow) retry(ctx context.Context, attempt func() error) error {
	for {
		began := time.Now()
		err := attempt()
		failure, ok := errors.AsType[*callError](err)
		if ok {
			f.firstTried = cmp.Or(f.firstTried, began)
		} else if err == nil {
			f.firstTried = time.Time{}
		}
		if !ok || ctx.Err() != nil || isRefusal(err) {
			return err
		}
		g := failure.worker.group
		failure.worker.forget() // it may come back as another revision
		f.failures = append(f.failures, failure)
		if !mayRetry(&f.router.cfg, f.failures) {
			return err
		}
		f.router.log.Info("trying again", "request_id", f.entry.ID, "error", err)
		f.retries++
		g.calls.retried.Inc()
		if g.hasOtherThan(f.failedAddresses()) {
			continue
		}
		select {
		case <-ctx.Done():
			return err
		case <-time.After(failure.pause()):
		}
	}
}

// mayRetry judges the last of a flow's failures. Each role has its own allowance.
func mayRetry(cfg *config.Disagg, failures []*callError) bool {
	last := failures[len(failures)-1]
	role := last.worker.group.role
	switch {
	case cfg.NoRetry, last.workerStatus == http.StatusUnauthorized:
		return false
	case role == placement.Generation && !last.unsent:
		return false // the worker may have taken the KV, which can be taken only once
	}
	allowed, used := cfg.MaxRetries, -1
	if last.reset {
		allowed = max(allowed, resetRetries)
	}
	for _, failure := range failures {
		if failure.worker.group.role == role && failure.reset == last.reset {
			used++
		}
	}
	return used < allowed
}

func (e *callError) pause() time.Duration {
	if e.reset {
		return resetPause
	}
	return retryPause
}
