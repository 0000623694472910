package engine

import (
	"slices"
	"time"

	"baton/internal/engine/scheduler"
	"baton/internal/telemetry"
)

// ID numbers the request among those of its engine, from 1.
func (s *Stream) ID() int64 { return s.id }

// Timeline is the stages that the request has reached so far. The server's times are the caller's to add.
func (s *Stream) Timeline() telemetry.Timeline {
	s.engine.mu.Lock()
	defer s.engine.mu.Unlock()
	return s.snapshot()
}

func (s *Stream) snapshot() telemetry.Timeline {
	t := s.timeline
	for _, seq := range s.choices {
		t.Blocks.Allocated += seq.Table.Taken.All
		t.Blocks.New += seq.Table.Taken.New
	}
	return t
}

// schedule notes that the request is in a step, or has been handed over.
func (s *Stream) schedule(now time.Time, step int64) {
	s.lastPlanned = step
	if t := &s.timeline; t.FirstScheduled.IsZero() {
		t.FirstScheduled, t.FirstIteration = now, step
		s.engine.history.open.MoveToFront(s.listed)
		s.engine.counters.Started++
		s.engine.counters.QueueTime += now.Sub(t.Arrival)
	}
}

// noteToken counts the prompt at its first token, when it is known how much of it was cached.
func (s *Stream) noteToken(event *scheduler.Event, now time.Time) {
	e, t := s.engine, &s.timeline
	if t.FirstToken.IsZero() {
		t.FirstToken, t.CachedTokens = now, min(event.Sequence.CachedTokens, s.promptTokens)
		// As in TensorRT-LLM, a block whose start was cached counts as reused.
		t.Blocks.Reused = int64(e.pool.BlocksFor(t.CachedTokens))
		t.Blocks.Missed = int64(e.pool.BlocksFor(s.promptTokens)) - t.Blocks.Reused
		e.counters.Taken.Add(t.Blocks)
		e.history.notePrompt(t.Blocks, e.counters.Steps)
		e.counters.PartlyReused += t.Blocks.Reused - int64(t.CachedTokens/e.options.TokensPerBlock)
		e.counters.PromptTokens += int64(s.promptTokens)
		e.counters.CachedTokens += int64(t.CachedTokens)
	}
	t.LastToken, t.LastIteration = now, e.counters.Steps
	t.OutputTokens++
	e.counters.GeneratedTokens++
	// Only a token that is fed back needs KV.
	if event.Finish == Unfinished && event.Position%e.options.TokensPerBlock == 0 {
		e.counters.GenerationBlocks++
	}
}

// end notes that a choice is over, and the request with its last.
func (s *Stream) end(choice int) {
	s.ended[choice] = true
	if !s.finished && !slices.Contains(s.ended, false) {
		s.finished = true
		s.engine.counters.Finished++
	}
}
