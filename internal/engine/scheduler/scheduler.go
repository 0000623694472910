// Package scheduler decides which tokens to compute next, and into which blocks.
// It is a pure state machine: the engine supplies the goroutines, the clock and
// the model, and a simulation can supply them instead.
package scheduler

import (
	"slices"

	"baton/internal/device"
	"baton/internal/kvcache"
)

// Capacity is when a sequence is admitted.
type Capacity int

const (
	// MaxUtilization admits what fits now. If the pool then runs out, the youngest
	// sequence gives up its blocks and waits again.
	MaxUtilization Capacity = iota
	// NoEvict admits only what fits when every sequence has reached its MaxLength.
	NoEvict
	// StaticBatch is NoEvict, and admits nothing once a batch has begun, until all of it has ended.
	StaticBatch
)

// Policy bounds and orders the work. None of it changes any token.
type Policy struct {
	Sequences int
	Rows      int // in a step
	Capacity  Capacity
	// Depth is how many plans may be in flight, one for each pipeline stage. Zero is one.
	Depth int
	// ChunkedPrefill lets running streams decode between the slices of a long
	// prompt. Without it a prompt, once begun, is finished first.
	ChunkedPrefill bool
	// EqualProgress shares a step among all prompts, where otherwise the oldest takes what it can.
	EqualProgress bool
	// Priorities orders the queue by Sequence.Priority before arrival.
	Priorities bool
	// MaxDraft is the longest draft that a Sequence.Guess offers. Zero is plain decoding.
	MaxDraft int
}

// Ahead is the most rows of one sequence that can be in plans.
func (p Policy) Ahead() int { return p.Rows * max(p.Depth, 1) }

// EventKind is what an Event tells.
type EventKind int

const (
	// Gained says that the sequence has a new token.
	Gained EventKind = iota
	// Reserved says that a remote sequence has its blocks. The caller now fills
	// them from Sequence.Computed on, and must call Received or Recompute.
	Reserved
	// Held says that a sequence with KeepKV is over. The caller must Release it.
	Held
)

// Event is news of one sequence.
type Event struct {
	Kind     EventKind
	Sequence *Sequence
	Token    device.Token
	Finish   Finish
	Position int  // of Token
	Accepted bool // Token was drafted, so the same step gives another
}

// Scheduler has a queue of sequences that wait for blocks, and a batch of those that have them.
type Scheduler struct {
	policy Policy
	pools  kvcache.Pools

	waiting     []*Sequence
	paused      int         // of waiting
	admitted    []*Sequence // receiving or running, oldest first
	begun       bool        // some of admitted have been in a plan
	events      []Event
	preemptions int64
	lastID      int32

	homes    []home // by pool
	nextHome int    // wins ties, so that idle pools take turns
	copies   copies
}

// New makes a scheduler that takes its blocks from pools, which are alike, and whose Ahead is the policy's.
// A sequence has all of its blocks in one.
func New(policy Policy, pools ...*kvcache.Pool) *Scheduler {
	// Every admitted sequence must get a row in every step.
	policy.Sequences = min(policy.Sequences, policy.Rows)
	policy.EqualProgress = policy.EqualProgress && policy.ChunkedPrefill
	policy.Depth = max(policy.Depth, 1)
	return &Scheduler{policy: policy, pools: pools, homes: make([]home, len(pools))}
}

// Policy is the one in force, whose bounds may be lower than those asked for.
func (s *Scheduler) Policy() Policy { return s.policy }

// Waiting is the number of sequences that have no blocks yet.
func (s *Scheduler) Waiting() int { return len(s.waiting) }

// Paused is how many of the waiting sequences had begun.
func (s *Scheduler) Paused() int { return s.paused }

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
	for _, choice := range append([]*Sequence{seq}, seq.Forks...) {
		s.lastID++
		choice.ID, choice.Table.Blocks = s.lastID, make([]int32, 0, s.pools.BlocksFor(choice.mostKV())*s.pools[0].Groups())
	}
	at := len(s.waiting)
	for s.policy.Priorities && at > 0 && s.waiting[at-1].Priority < seq.Priority {
		at--
	}
	s.enqueue(seq, at)
	s.admit()
}

func (s *Scheduler) enqueue(seq *Sequence, at int) {
	seq.stage, s.waiting = waiting, slices.Insert(s.waiting, at, seq)
	s.countPaused(seq, 1)
}

// countPaused keeps count as a sequence joins or leaves the queue.
func (s *Scheduler) countPaused(seq *Sequence, change int) {
	if seq.Paused() {
		s.paused += change
	}
}

// Cancel ends a sequence, and its forks if they have no token yet. Its blocks are
// freed as soon as nothing writes to them, and it has no more events.
func (s *Scheduler) Cancel(seq *Sequence) {
	seq.cancelled = true
	// No transfer writes to blocks that were never announced.
	if seq.unready || seq.stage != unborn && seq.stage != done && !seq.inUse() {
		seq.unready = false
		s.free(seq, done)
		s.admit()
	}
}

// Received says that the KV of a reserved sequence has arrived whole, with the
// first token of each choice and the prompt's scores. The choices go on with seed.
func (s *Scheduler) Received(seq *Sequence, seed uint64, first, scores []device.Token) {
	if s.resume(seq) {
		seq.Sampling.Seed, seq.Scores = seed, scores[:len(scores):len(scores)]
		s.advance(seq, len(seq.Tokens))
		s.accept(seq, first)
	}
	s.admit()
}

// Recompute says that the KV of a remote sequence will not arrive. What was
// written of it is overwritten, and never published.
func (s *Scheduler) Recompute(seq *Sequence) {
	seq.Remote = false
	if seq.stage == receiving && s.resume(seq) && (seq.Computed > len(seq.reusable()) || s.pools[0].HasWindows()) {
		// Rows that must be computed now lie in cached blocks, which others may be reading, or before its windows.
		seq.CachedTokens = 0
		s.requeue(seq)
	}
	s.admit()
}

// Lend keeps the blocks of a running sequence with KeepKV until Release, even if
// it ends or is cancelled. It says whether it could.
func (s *Scheduler) Lend(seq *Sequence) bool {
	seq.lent = seq.KeepKV && seq.stage == running && !seq.cancelled
	return seq.lent
}

// Release frees the blocks of a sequence that was Held or lent. One that still runs goes on.
func (s *Scheduler) Release(seq *Sequence) {
	seq.lent = false
	if seq.stage == done {
		s.pools[seq.Home].Release(&seq.Table, seq.Tokens[:seq.Computed])
	}
	s.admit()
}

// resume takes a sequence back from a plan or a transfer, and says whether it goes on.
func (s *Scheduler) resume(seq *Sequence) bool {
	seq.unready, seq.Remote, seq.stage = false, false, running
	if seq.cancelled && !seq.inUse() {
		s.free(seq, done)
	}
	return !seq.cancelled
}

func (s *Scheduler) advance(seq *Sequence, computed int) {
	seq.Computed = computed
	s.pools[seq.Home].Advance(&seq.Table, seq.Tokens[:computed])
}

// accept gives a sequence the first of tokens, and its forks the rest.
func (s *Scheduler) accept(seq *Sequence, tokens []device.Token) {
	forks := seq.Forks
	seq.Forks = nil
	finish := s.gain(seq, &tokens[0])
	goesOn := finish != EndToken
	for i, fork := range forks {
		fork.Tokens = seq.Tokens[:seq.Computed:seq.Computed] // copied when it gains a token
		fork.Sampling.Seed, fork.stage, fork.replaying = seq.Sampling.Seed, done, true
		if fork.cancelled {
			continue
		}
		ended := s.gain(fork, &tokens[1+i])
		if ended == Unfinished {
			s.admitFork(fork, seq)
		}
		goesOn = goesOn || ended != EndToken
	}
	switch {
	case seq.KeepKV && goesOn:
		s.leave(seq, done)
		s.events = append(s.events, Event{Kind: Held, Sequence: seq})
	case finish != Unfinished:
		s.free(seq, done)
	}
}

func (s *Scheduler) gain(seq *Sequence, token *device.Token) Finish {
	finish := seq.append(token.ID)
	s.events = append(s.events, Event{Kind: Gained, Sequence: seq, Token: *token, Finish: finish, Position: len(seq.Tokens) - 1})
	return finish
}

// leave takes a sequence out of its list.
func (s *Scheduler) leave(seq *Sequence, next stage) {
	if seq.stage == waiting {
		s.countPaused(seq, -1)
		s.waiting = remove(s.waiting, seq)
	} else {
		s.admitted = remove(s.admitted, seq)
	}
	seq.stage, s.begun = next, s.begun && len(s.admitted) > 0
}

func (s *Scheduler) free(seq *Sequence, next stage) {
	s.leave(seq, next)
	if seq.lent {
		return
	}
	s.pools[seq.Home].Release(&seq.Table, seq.Tokens[:seq.Computed])
	seq.Computed, seq.midPrompt = 0, false
}

// requeue frees an admitted sequence's blocks and puts it first in line.
func (s *Scheduler) requeue(seq *Sequence) {
	s.free(seq, waiting)
	s.enqueue(seq, 0)
}

func remove(list []*Sequence, seq *Sequence) []*Sequence {
	i := slices.Index(list, seq)
	return slices.Delete(list, i, i+1)
}
