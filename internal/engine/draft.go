package engine

import (
	"slices"
	"sync/atomic"
	"time"

	"baton/internal/engine/scheduler"
	"baton/internal/engine/speculate"
	"baton/internal/model"
)

// Drafts is the speculation of one step.
type Drafts struct {
	Sequences        int // that had a draft checked
	Tokens, Accepted int
	// Checked is how long the target ran, and Took how long the drafter then did.
	Checked, Took time.Duration
}

// drafting is the engine's state for speculation. Its memory is kept from step to step.
type drafting struct {
	speculator *speculate.Speculator // nil for plain decoding
	outcomes   []scheduler.Outcome
	guesses    []*speculate.Guess
	step       speculate.Step
	copies     model.Batch // all that stands of an abandoned step
	warned     atomic.Bool // that a prompt came without the drafter's KV

	// Guarded by Engine.mu.
	ended []int32 // the sequences that the drafter has yet to hear the end of
	last  Batch
}

func (d *drafting) forget(seq *scheduler.Sequence) {
	if d.speculator != nil {
		d.ended = append(d.ended, seq.ID)
	}
}

// draft follows the model's run. The plan still has its sequences, so nothing else changes them or their blocks.
func (e *Engine) draft(checked time.Duration) {
	d := &e.drafting
	running, ok := e.reviewStep()
	if !ok {
		return
	}
	began := time.Now()
	d.speculator.Draft(&d.step, d.guesses, running)
	clear(d.guesses)
	clear(d.outcomes)
	clear(d.step.Sequences)
	e.mu.Lock()
	defer e.mu.Unlock()
	e.batch.Drafts.Checked, e.batch.Drafts.Took = checked, time.Since(began)
	if e.batch.GenerationSequences > 0 && len(d.guesses) > 0 {
		d.last = e.batch
	}
}

// reviewStep describes the step to the drafter, unless the engine is closing.
func (e *Engine) reviewStep() (running int, ok bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.ctx.Err() != nil {
		return 0, false
	}
	d := &e.drafting
	d.step.Batch, d.step.Sequences, d.guesses = &e.plan.Batch, d.step.Sequences[:0], d.guesses[:0]
	d.step.Ended, d.ended = d.ended, d.step.Ended[:0]
	if e.abandon.Load() && e.team.world == nil { // it may have been cut short, but its copies were made, perhaps for others
		d.step.Batch, d.copies.Copies = &d.copies, e.plan.Copies
		return e.scheduler.Admitted(), true
	}
	d.outcomes = e.scheduler.Outcomes(d.outcomes[:0], e.plan, e.sampled)
	for i, seq := range e.plan.Sequences {
		d.step.Sequences, d.guesses = append(d.step.Sequences, d.outcomes[i].Sequence), append(d.guesses, &seq.Guess)
		if s := e.streams[seq]; s != nil && d.outcomes[i].Drafted > 0 {
			s.countDraft(&d.outcomes[i])
		}
	}
	return e.scheduler.Admitted(), true
}

func (s *Stream) countDraft(o *scheduler.Outcome) {
	s.timeline.DraftTokens += o.Drafted
	s.timeline.AcceptedTokens += o.Accepted
	step, counters := &s.engine.batch.Drafts, &s.engine.counters
	step.Sequences++
	step.Tokens += o.Drafted
	step.Accepted += o.Accepted
	for place := range o.Drafted {
		counters.Drafted[place]++
	}
	for place := range o.Accepted {
		counters.Accepted[place]++
	}
}

// Draft is, once a context request is done, the guess that it hands over with its first choice's token.
func (s *Stream) Draft() []int32 {
	s.engine.mu.Lock()
	defer s.engine.mu.Unlock()
	return s.draft()
}

func (s *Stream) draft() []int32 { return slices.Clone(s.choices[0].Guess.Offer(s.promptTokens + 1)) }
