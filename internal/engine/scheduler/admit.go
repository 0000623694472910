package scheduler

import "slices"

// load is what the admitted sequences lay claim to.
type load struct {
	rows   int // still to compute before their next tokens
	blocks int // beyond those that they have
}

func (s *Scheduler) load() (l load) {
	for _, seq := range s.admitted {
		s.count(&l, seq)
	}
	return l
}

func (s *Scheduler) count(l *load, seq *Sequence) {
	l.blocks += s.promised(seq, len(seq.Table.Blocks))
	if seq.stage == running {
		l.rows += seq.pending()
	}
}

// room is the tokens that a sequence gets blocks for on admission: those that it
// starts with, and a block's worth more.
func (s *Scheduler) room(seq *Sequence, start int) int {
	return min(start+s.pool.TokensPerBlock(), seq.mostKV())
}

// promised is the blocks kept free for a sequence that has some. Even where it
// could be preempted it is promised one, so that a newcomer is not preempted at once.
func (s *Scheduler) promised(seq *Sequence, has int) int {
	lacking := s.pool.BlocksFor(seq.mostKV()) - has
	if s.policy.Capacity == MaxUtilization {
		return min(lacking, 1)
	}
	return lacking
}

// ownPromise is what must be free, beyond its room, for a sequence to be admitted.
func (s *Scheduler) ownPromise(seq *Sequence, room int) int {
	if s.policy.Capacity == MaxUtilization {
		return 0
	}
	return s.promised(seq, s.pool.BlocksFor(room))
}

// admit gives blocks to the sequences at the head of the queue. It keeps no room
// for their forks, or one wide request would stop the queue until the batch was empty.
func (s *Scheduler) admit() {
	if len(s.waiting) == 0 || s.policy.Capacity == StaticBatch && s.begun {
		return
	}
	l, taken := s.load(), 0
	for _, seq := range s.waiting {
		if len(s.admitted) == s.policy.Sequences || s.wouldIdle(seq, l) {
			break
		}
		room := s.room(seq, len(seq.Tokens))
		cached, ok := s.pool.Open(&seq.Table, seq.reusable(), room, l.blocks+s.ownPromise(seq, room))
		if !ok {
			break
		}
		seq.skipTo(cached)
		seq.stage = running
		if seq.Remote {
			seq.stage, seq.inUse = receiving, true
			s.events = append(s.events, Event{Kind: Reserved, Sequence: seq})
		}
		s.admitted = append(s.admitted, seq)
		s.count(&l, seq)
		taken++
	}
	s.waiting = slices.Delete(s.waiting, 0, taken)
}

// wouldIdle says that no step could start this prompt yet, so it would only pin blocks.
func (s *Scheduler) wouldIdle(seq *Sequence, l load) bool {
	return !seq.Remote && l.rows >= s.policy.Rows && !s.policy.EqualProgress && s.policy.Capacity != StaticBatch
}

// admitFork starts a fork on its parent's blocks. One that does not fit goes
// first in line, and later finds the prompt in the cache or computes it again.
func (s *Scheduler) admitFork(fork, parent *Sequence) {
	if len(s.admitted) < s.policy.Sequences {
		// The reserve under MaxUtilization is against newcomers, and this is none.
		room, spare := s.room(fork, parent.Computed), 0
		if s.policy.Capacity != MaxUtilization {
			spare = s.load().blocks + s.ownPromise(fork, room)
		}
		if tail, ok := s.pool.Fork(&fork.Table, &parent.Table, parent.Computed, room, spare); ok {
			fork.stage, fork.Computed = running, parent.Computed
			s.admitted = append(s.admitted, fork)
			s.copy(fork, tail)
			return
		}
	}
	fork.stage, s.waiting = waiting, slices.Insert(s.waiting, 0, fork)
}
