package engine

import (
	"container/list"
	"context"
	"time"

	"baton/internal/device"
	"baton/internal/engine/scheduler"
	"baton/internal/idle"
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

// Token is the next token of one choice.
type Token struct {
	device.Token
	Choice int
	Finish Finish
	// Accepted says that the token was drafted, so it took no step of its own.
	Accepted bool
}

// Update is the tokens that a request has gained. Unless it was resumed, the first has the first token of every choice.
type Update struct {
	Tokens []Token // valid until the next call to Next
	Done   bool    // every choice has finished or been stopped
}

// Stream is a submitted request. One goroutine reads it, and must close it.
type Stream struct {
	engine       *Engine
	id, holdName int64
	choices      []*scheduler.Sequence
	promptTokens int
	holdAs       transfer.Ticket
	updated      chan struct{}
	reserved     chan struct{}      // a generation request has room for its KV
	guide        *guide             // nil for free text
	stopFetch    context.CancelFunc // nil unless it is a generation request

	// Guarded by engine.mu.
	unread, lent     []Token // swapped on each read, so that steps allocate nothing
	ended            []bool  // by choice
	finished         bool    // all of them
	paused, closed   bool
	lastPlanned      int64         // the number of a step
	listed           *list.Element // in history.open
	held, handedOver bool
	transport        string // that carried the KV
	fetchErr         error  // why none did
	cachedBySender   int
	timeline         telemetry.Timeline
}

// Submit starts a request. A *RequestError is the client's fault.
func (e *Engine) Submit(r Request) (*Stream, error) {
	choices, err := e.newSequences(&r)
	if err != nil {
		return nil, err
	}
	room := 4 * len(choices) * (1 + e.options.Speculation.MaxDraft)
	s := &Stream{
		guide:  newGuide(&r, choices),
		engine: e, choices: choices, promptTokens: len(r.Prompt), updated: make(chan struct{}, 1),
		unread: make([]Token, 0, room), lent: make([]Token, 0, room), ended: make([]bool, len(choices)),
		timeline: telemetry.Timeline{Arrival: time.Now(), PromptTokens: len(r.Prompt)}, holdName: r.HoldName,
	}
	e.change(func() {
		if e.ctx.Err() != nil {
			err = ErrClosed
			return
		}
		if r.HoldAs != nil {
			s.holdAs = *r.HoldAs
			if !e.holds.expect(s) {
				err = ErrTicketInUse
				return
			}
		}
		e.submitted++
		s.id, s.listed = e.submitted, e.history.open.PushBack(s)
		if r.Resume != nil {
			for i, replay := range r.Resume {
				if replay.Finished {
					s.end(i)
				}
			}
			s.addUnended()
			return
		}
		for _, seq := range choices {
			e.streams[seq] = s
		}
		e.scheduler.Add(choices[0])
		if r.remote() {
			e.startFetch(s, &r)
		}
	})
	if err != nil {
		return nil, err
	}
	return s, nil
}

// Next waits for at least one token. Once the request is done it returns at once.
// A *RequestError says that the request's grammar could not be followed.
func (s *Stream) Next(ctx context.Context) (Update, error) {
	for {
		update := s.take()
		if err := s.guide.follow(update.Tokens); err != nil {
			return Update{}, err
		}
		if len(update.Tokens) > 0 || update.Done {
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
	if s.paused && len(s.lent) == 0 && !s.closed {
		s.unpause()
	}
	return Update{Tokens: s.lent, Done: s.finished}
}

func (s *Stream) deliver(event *scheduler.Event, now time.Time) {
	s.noteToken(event, now)
	choice := event.Sequence.Sampling.Choice
	if event.Finish != Unfinished {
		s.end(choice)
	}
	s.unread = append(s.unread, Token{Token: event.Token, Choice: choice, Finish: event.Finish, Accepted: event.Accepted})
	if len(s.unread) == maxUnread {
		s.engine.start(s.pause) // the scheduler cannot be changed amid its events
	}
	idle.Wake(s.updated)
}

// result is what a context request hands over. Its first tokens are still unread.
func (s *Stream) result() transfer.Result {
	result := transfer.Result{Scores: s.choices[0].Scores, Seed: s.choices[0].Sampling.Seed, CachedTokens: s.choices[0].CachedTokens}
	result.Draft = s.draft()
	for i := range s.unread {
		result.First = append(result.First, s.unread[i].Token)
	}
	return result
}

// Stop ends a choice that has had a token, as on a stop string. Tokens that it has
// gained meanwhile may still be delivered.
func (s *Stream) Stop(choice int) {
	s.engine.change(func() {
		s.end(choice)
		s.engine.cancel(s.choices[choice])
	})
}

// Close cancels what is left of the request. A finished context request keeps its hold.
func (s *Stream) Close() {
	e := s.engine
	e.change(func() {
		if s.stopFetch != nil {
			s.stopFetch()
		}
		s.closed = true
		e.history.open.Remove(s.listed)
		s.withdraw()
		if e.holds.coming[s.holdAs] == s {
			delete(e.holds.coming, s.holdAs)
			if !s.held {
				e.holds.revoke(s.holdAs, attemptEnded, time.Now()) // a receiver may be waiting for it
			}
		}
	})
}

// withdraw takes every choice from the scheduler.
func (s *Stream) withdraw() {
	for _, seq := range s.choices {
		s.engine.cancel(seq)
		s.engine.drafting.forget(seq)
		delete(s.engine.streams, seq)
	}
}

func (e *Engine) cancel(seq *scheduler.Sequence) {
	e.scheduler.Cancel(seq)
	if e.plan.Abandoned() {
		e.abandon.Store(true)
	}
}

// PromptScores is, from the first update on, the log-probability of each of the
// prompt's tokens but the first, if the request asked.
func (s *Stream) PromptScores() []device.Token {
	s.engine.mu.Lock()
	defer s.engine.mu.Unlock()
	for _, seq := range s.choices {
		if len(seq.Scores) > 0 {
			return seq.Scores
		}
	}
	return nil
}

// CachedTokens is the part of the prompt that was in the cache of the worker that
// read it: this one, or after a hand-over the context worker.
func (s *Stream) CachedTokens() int {
	s.engine.mu.Lock()
	defer s.engine.mu.Unlock()
	if s.handedOver {
		return s.cachedBySender
	}
	return s.timeline.CachedTokens
}

// Fetched says, from the first update on, which transport carried the KV, or why none did.
func (s *Stream) Fetched() (transport string, _ error) {
	s.engine.mu.Lock()
	defer s.engine.mu.Unlock()
	return s.transport, s.fetchErr
}

// HandedOver says, from the first update on, whether the KV came from the hold.
func (s *Stream) HandedOver() bool {
	s.engine.mu.Lock()
	defer s.engine.mu.Unlock()
	return s.handedOver
}
