// Package scheduler decides which tokens to compute next, and into which blocks.
// It is a pure state machine: the engine supplies the goroutines, the clock and
// the model, and a simulation can supply them instead.
package scheduler

import (
	"slices"

	"baton/internal/device"
	"baton/internal/kvcache"
)

// Limits bound one step.
type Limits struct {
	Sequences int
	Rows      int
	// ChunkedPrefill lets running streams decode between the slices of a long
	// prompt. Without it a prompt, once begun, is finished first.
	ChunkedPrefill bool
}

// Event is news of one sequence.
type Event struct {
	Sequence *Sequence
	// Reserved says that a remote sequence has its blocks. The caller now fills
	// them from Sequence.Computed on, and must call Received or Recompute.
	Reserved bool
	// Otherwise the sequence has gained this token.
	Token  device.Token
	Finish Finish
}

// Scheduler admits sequences in order of arrival. When the running ones outgrow
// the pool, the youngest gives up its blocks and waits again.
type Scheduler struct {
	limits Limits
	pool   *kvcache.Pool

	waiting     []*Sequence
	admitted    []*Sequence // receiving or running, oldest first
	events      []Event
	preemptions int64
}

// New makes a scheduler that takes its blocks from pool.
func New(limits Limits, pool *kvcache.Pool) *Scheduler {
	// Every admitted sequence must get a row in every step.
	limits.Sequences = min(limits.Sequences, limits.Rows)
	return &Scheduler{limits: limits, pool: pool}
}

// Waiting is the number of sequences that have no blocks yet.
func (s *Scheduler) Waiting() int { return len(s.waiting) }

// Admitted is the number of sequences that have blocks.
func (s *Scheduler) Admitted() int { return len(s.admitted) }

// Preemptions counts the times that a sequence gave up its blocks.
func (s *Scheduler) Preemptions() int64 { return s.preemptions }

// Events returns what has happened since it was last called. The result is
// valid until a sequence is next changed.
func (s *Scheduler) Events() []Event {
	events := s.events
	s.events = s.events[:0]
	return events
}

// Add queues a sequence, which must fit the pool when it has that to itself.
func (s *Scheduler) Add(seq *Sequence) {
	seq.Table.Blocks = make([]int32, 0, s.pool.BlocksFor(seq.mostKV()))
	s.waiting = append(s.waiting, seq)
	s.admit()
}

// Cancel ends a sequence. Its blocks are freed as soon as nothing writes to them.
func (s *Scheduler) Cancel(seq *Sequence) {
	if seq.stage == done {
		return
	}
	seq.cancelled = true
	if !seq.inUse {
		s.retire(seq, false)
		s.admit()
	}
}

// Received says that the KV of a reserved sequence has arrived whole, with the first token.
func (s *Scheduler) Received(seq *Sequence, first *device.Token) {
	if s.resume(seq) {
		s.advance(seq, len(seq.Tokens))
		s.accept(seq, first)
	}
	s.admit()
}

// Recompute says that the KV of a remote sequence will not arrive. What was
// written of it is overwritten, and never published.
func (s *Scheduler) Recompute(seq *Sequence) {
	seq.Remote = false
	if seq.stage == receiving && s.resume(seq) && seq.pending() == 0 {
		// All of the prompt was cached, but sampling needs a row in a block of its own.
		s.requeue(seq)
	}
	s.admit()
}

// Release frees the blocks that a sequence with KeepKV left to the caller.
func (s *Scheduler) Release(table *kvcache.Table) {
	s.pool.Release(table)
	s.admit()
}

// resume takes a sequence back from a plan or a transfer, and says whether it goes on.
func (s *Scheduler) resume(seq *Sequence) bool {
	seq.inUse, seq.Remote, seq.stage = false, false, running
	if seq.cancelled {
		s.retire(seq, false)
	}
	return !seq.cancelled
}

func (s *Scheduler) advance(seq *Sequence, computed int) {
	seq.Computed = computed
	s.pool.Publish(&seq.Table, seq.Tokens[:computed])
}

func (s *Scheduler) accept(seq *Sequence, token *device.Token) {
	finish := seq.append(token.ID)
	s.events = append(s.events, Event{Sequence: seq, Token: *token, Finish: finish})
	if finish != Unfinished {
		s.retire(seq, seq.KeepKV && finish == Length)
	}
}

func (s *Scheduler) retire(seq *Sequence, keepKV bool) {
	if seq.stage == waiting {
		s.waiting = remove(s.waiting, seq)
	} else {
		s.admitted = remove(s.admitted, seq)
	}
	seq.stage = done
	if !keepKV {
		s.pool.Release(&seq.Table)
	}
}

// requeue frees an admitted sequence's blocks and puts it first in line.
func (s *Scheduler) requeue(seq *Sequence) {
	s.admitted = remove(s.admitted, seq)
	s.pool.Release(&seq.Table)
	if !seq.preempted {
		seq.CachedTokens = 0 // it is counted again on admission
	}
	seq.stage, seq.Computed, seq.midPrompt = waiting, 0, false
	s.waiting = slices.Insert(s.waiting, 0, seq)
}

// admit gives blocks to the sequences at the head of the queue. Each gets room
// for its tokens and for a block's worth more, and must leave a block for every
// admitted sequence that may still grow, so that it is not preempted at once.
func (s *Scheduler) admit() {
	if len(s.waiting) == 0 {
		return
	}
	var backlog, growing int
	tally := func(seq *Sequence) {
		if seq.stage == running {
			backlog += seq.pending()
		}
		if len(seq.Table.Blocks) < s.pool.BlocksFor(seq.mostKV()) {
			growing++
		}
	}
	for _, seq := range s.admitted {
		tally(seq)
	}
	taken := 0
	for _, seq := range s.waiting {
		// A prompt that no step can start yet would only pin blocks.
		if len(s.admitted) == s.limits.Sequences || !seq.Remote && backlog >= s.limits.Rows {
			break
		}
		room := min(len(seq.Tokens)+s.pool.TokensPerBlock(), seq.mostKV())
		cached, ok := s.pool.Open(&seq.Table, seq.reusable(), room, growing)
		if !ok {
			break
		}
		seq.skipTo(cached)
		seq.stage = running
		if seq.Remote {
			seq.stage, seq.inUse = receiving, true
			s.events = append(s.events, Event{Sequence: seq, Reserved: true})
		}
		s.admitted = append(s.admitted, seq)
		tally(seq)
		taken++
	}
	s.waiting = slices.Delete(s.waiting, 0, taken)
}

func remove(list []*Sequence, seq *Sequence) []*Sequence {
	i := slices.Index(list, seq)
	return slices.Delete(list, i, i+1)
}
