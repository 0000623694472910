package engine

import (
	"container/list"
	"math/bits"
	"slices"
	"time"

	"baton/internal/engine/scheduler"
	"baton/internal/telemetry"
)

// Batch is what one step computes. A sequence that is computed again after a
// preemption counts as context.
type Batch struct {
	ContextSequences, GenerationSequences int
	ContextTokens                         int
	// Drafts is known once the step has run.
	Drafts Drafts
}

// Sequences is how many the step has.
func (b Batch) Sequences() int { return b.ContextSequences + b.GenerationSequences }

// Iteration is one step, and the engine's state after it.
type Iteration struct {
	Stats
	End time.Time
	// These count requests since the step before. Queued is how long the started ones had waited in all.
	NewlyStarted, NewlyFinished int64
	Queued                      time.Duration
	Requests                    []RequestState // with Options.IterationRequests, in no order
}

// RequestState is how far a request had come after a step.
type RequestState struct {
	ID                          int64
	Timeline                    telemetry.Timeline
	Computed                    int // tokens of the prompt
	Scheduled, Paused, Finished bool
}

// These bound the memory and the time that Options.IterationRequests takes.
const (
	keptStates    = 1 << 14 // of all steps together; older steps lose theirs
	queuedPerStep = 64      // requests that have not started
)

// history is the latest iterations. Its memory is fixed, so that steps allocate nothing.
type history struct {
	slots  []slot
	before Counters // as of the latest

	open    list.List      // of *Stream: those that have started, and then the rest, oldest first
	states  []RequestState // a ring
	written int64          // to states, ever

	prompts     telemetry.BlockCounts // of those whose first token came in promptsStep
	promptsStep int64
}

// slot is an iteration, whose requests were written to the ring at these counts.
type slot struct {
	Iteration
	from, to int64
}

func newHistory(options Options) history {
	h := history{slots: make([]slot, options.KeptIterations)}
	if options.IterationRequests {
		h.states = make([]RequestState, keptStates)
	}
	return h
}

func (h *history) notePrompt(blocks telemetry.BlockCounts, step int64) {
	if step != h.promptsStep {
		h.prompts, h.promptsStep = telemetry.BlockCounts{}, step
	}
	h.prompts.Add(blocks)
}

// Iteration returns the oldest step that is kept, of those numbered from on. The first step is 1.
func (e *Engine) Iteration(from int64) (_ Iteration, ok bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	kept := int64(len(e.history.slots))
	number := max(from, e.counters.Steps-kept+1, 1)
	if number > e.counters.Steps {
		return Iteration{}, false
	}
	found := e.history.slots[number%kept]
	for at := found.from; at < found.to && e.history.written-found.from <= keptStates; at++ {
		found.Requests = append(found.Requests, e.history.states[at%keptStates])
	}
	return found.Iteration, true
}

// beginStep notes what the new plan holds, which is nothing if the engine is idle.
func (e *Engine) beginStep(now time.Time) {
	e.batch = Batch{}
	for i, seq := range e.plan.Sequences {
		s := e.streams[seq]
		s.schedule(now, e.counters.Steps+int64(e.flights.count)+1)
		if s.timeline.FirstToken.IsZero() || len(seq.Tokens)-seq.Computed > 1 {
			e.batch.ContextSequences++
			e.batch.ContextTokens += e.plan.Segments[i].Rows
		} else {
			e.batch.GenerationSequences++
		}
	}
}

// commitStep gives out the step's tokens, and records the step.
func (e *Engine) commitStep(began, end time.Time) {
	e.counters.Steps++
	e.counters.StepTime += end.Sub(began)
	e.lastStep = end.Sub(began)
	if tokens := e.batch.ContextTokens; tokens > 0 {
		e.counters.ContextTokens += int64(tokens)
		e.counters.PrefillSteps[bits.Len(uint(tokens-1))]++
	}
	e.scheduler.Commit(e.plan, e.sampled)
	e.dispatch()
	if len(e.history.slots) > 0 {
		e.record(end)
	}
}

func (e *Engine) record(end time.Time) {
	h, now := &e.history, &e.counters
	slot := &h.slots[now.Steps%int64(len(h.slots))]
	slot.Iteration = Iteration{
		Stats: e.stats(), End: end,
		NewlyStarted: now.Started - h.before.Started, NewlyFinished: now.Finished - h.before.Finished, Queued: now.QueueTime - h.before.QueueTime,
	}
	h.before = *now
	slot.from = h.written
	if e.options.IterationRequests {
		e.recordRequests()
	}
	slot.to = h.written
}

func (e *Engine) recordRequests() {
	h, queued := &e.history, 0
	for at := h.open.Front(); at != nil && queued < queuedPerStep; at = at.Next() {
		s := at.Value.(*Stream)
		if s.timeline.FirstScheduled.IsZero() {
			queued++
		}
		h.states[h.written%keptStates] = s.state()
		h.written++
	}
}

func (s *Stream) state() RequestState {
	state := RequestState{
		ID: s.id, Timeline: s.snapshot(), Computed: s.promptTokens, Finished: s.finished,
		Scheduled: s.lastPlanned == s.engine.counters.Steps, Paused: s.paused || slices.ContainsFunc(s.choices, (*scheduler.Sequence).Paused),
	}
	if s.timeline.FirstToken.IsZero() {
		state.Computed = min(s.choices[0].Computed, s.promptTokens)
	}
	return state
}
