package engine

import (
	"context"
	"time"

	"baton/internal/device"
	"baton/internal/engine/scheduler"
	"baton/internal/telemetry"
	"baton/internal/transfer"
)

// Finish is why a request ended.
type Finish = scheduler.Finish

// The ways in which a request ends by itself.
const (
	Unfinished = scheduler.Unfinished
	EndToken   = scheduler.EndToken // the last token is one of Request.EndTokens
	Length     = scheduler.Length
)

// Update is the tokens that a request has gained.
type Update struct {
	Tokens []device.Token // valid until the next call to Next
	Finish Finish
}

// Stream is a submitted request. One goroutine reads it, and must close it.
type Stream struct {
	engine       *Engine
	sequence     *scheduler.Sequence
	promptTokens int
	holdAs       transfer.Ticket
	updated      chan struct{}
	reserved     chan struct{}      // a generation request has room for its KV
	stopFetch    context.CancelFunc // nil unless it is a generation request

	// Guarded by engine.mu.
	unread, lent []device.Token // swapped on each read, so that steps allocate nothing
	finish       Finish
	handedOver   bool
	timeline     telemetry.Timeline
}

// Submit starts a request. A *RequestError is the client's fault.
func (e *Engine) Submit(r Request) (*Stream, error) {
	seq, err := e.newSequence(&r)
	if err != nil {
		return nil, err
	}
	s := &Stream{
		engine: e, sequence: seq, promptTokens: len(r.Prompt), updated: make(chan struct{}, 1),
		unread: make([]device.Token, 0, 4), lent: make([]device.Token, 0, 4),
		timeline: telemetry.Timeline{Arrival: time.Now()},
	}
	if r.HoldAs != nil {
		s.holdAs = *r.HoldAs
	}
	e.change(func() {
		if e.ctx.Err() != nil {
			err = ErrClosed
			return
		}
		e.streams[seq] = s
		if r.FetchFrom != nil {
			e.startFetch(s, *r.FetchFrom)
		} else {
			e.scheduler.Add(seq)
		}
	})
	if err != nil {
		return nil, err
	}
	return s, nil
}

// Next waits for at least one token. Once the request has finished it returns at once.
func (s *Stream) Next(ctx context.Context) (Update, error) {
	for {
		if update := s.take(); len(update.Tokens) > 0 || update.Finish != Unfinished {
			return update, nil
		}
		select {
		case <-s.updated:
		case <-ctx.Done():
			return Update{}, context.Cause(ctx)
		case <-s.engine.ctx.Done():
			return Update{}, ErrClosed
		}
	}
}

func (s *Stream) take() Update {
	s.engine.mu.Lock()
	defer s.engine.mu.Unlock()
	s.unread, s.lent = s.lent[:0], s.unread
	return Update{Tokens: s.lent, Finish: s.finish}
}

func (s *Stream) deliver(token *device.Token, finish Finish, now time.Time) {
	if s.timeline.FirstToken.IsZero() {
		s.timeline.FirstToken = now
	}
	s.timeline.LastToken = now
	s.unread, s.finish = append(s.unread, *token), finish
	signal(s.updated)
}

// Close cancels what is left of the request. A finished context request keeps its hold.
func (s *Stream) Close() {
	e := s.engine
	e.change(func() {
		delete(e.streams, s.sequence)
		if s.stopFetch != nil {
			s.stopFetch()
		}
		e.scheduler.Cancel(s.sequence)
		if e.plan.Abandoned() {
			e.abandon.Store(true)
		}
	})
}

// CachedTokens is the part of the prompt that this worker had cached. KV that
// was handed over does not count.
func (s *Stream) CachedTokens() int {
	s.engine.mu.Lock()
	defer s.engine.mu.Unlock()
	return s.sequence.CachedTokens
}

// HandedOver says, from the first update on, whether the KV came from the hold.
func (s *Stream) HandedOver() bool {
	s.engine.mu.Lock()
	defer s.engine.mu.Unlock()
	return s.handedOver
}

// Timeline is the stages that the request has reached so far.
func (s *Stream) Timeline() telemetry.Timeline {
	s.engine.mu.Lock()
	defer s.engine.mu.Unlock()
	return s.timeline
}
