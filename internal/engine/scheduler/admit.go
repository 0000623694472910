package scheduler

import "slices"

// room is the tokens that a sequence gets blocks for on admission: those that it
// starts with, and a block's worth more.
func (s *Scheduler) room(seq *Sequence, start int) int {
	return min(start+s.pools[0].TokensPerBlock(), seq.mostKV())
}

// promised is the blocks kept free for a sequence that has some. Even where it
// could be preempted it is promised a column, so that a newcomer is not preempted at once.
func (s *Scheduler) promised(seq *Sequence, room int) int {
	pool := s.pools[0]
	lacking := pool.Need(seq.mostKV(), 1) - pool.Need(room, 1)
	if s.policy.Capacity == MaxUtilization {
		return min(lacking, pool.Groups())
	}
	return lacking
}

// ownPromise is what must be free, beyond its room, for a sequence to be admitted.
func (s *Scheduler) ownPromise(seq *Sequence, room int) int {
	if s.policy.Capacity == MaxUtilization {
		return 0
	}
	return s.promised(seq, room)
}

// admit gives blocks to the sequences at the head of the queue. It keeps no room
// for their forks, or one wide request would stop the queue until the batch was empty.
func (s *Scheduler) admit() {
	if len(s.waiting) == 0 || s.policy.Capacity == StaticBatch && s.begun {
		return
	}
	rows, taken := s.tally(), 0
	for _, seq := range s.waiting {
		if len(s.admitted) == s.policy.Sequences || s.wouldIdle(seq, rows) {
			break
		}
		cached, ok := s.place(seq)
		if !ok {
			break
		}
		s.countPaused(seq, -1)
		seq.skipTo(cached)
		seq.stage = running
		if seq.Remote {
			seq.stage = receiving
			s.announce(seq)
		}
		s.admitted = append(s.admitted, seq)
		rows += s.count(seq)
		taken++
	}
	s.waiting = slices.Delete(s.waiting, 0, taken)
}

// wouldIdle says that no step could start this prompt yet, so it would only pin blocks.
func (s *Scheduler) wouldIdle(seq *Sequence, rows int) bool {
	return !seq.Remote && rows >= s.policy.Rows*s.policy.Depth && !s.policy.EqualProgress && s.policy.Capacity != StaticBatch
}

// admitFork starts a fork on its parent's blocks. One that does not fit goes
// first in line, and later finds the prompt in the cache or computes it again.
func (s *Scheduler) admitFork(fork, parent *Sequence) {
	if len(s.admitted) < s.policy.Sequences {
		// The reserve under MaxUtilization is against newcomers, and this is none.
		room, spare := s.room(fork, parent.Computed), 0
		if s.policy.Capacity != MaxUtilization {
			s.tally()
			spare = s.homes[parent.Home].promised + s.ownPromise(fork, room)
		}
		if tail, ok := s.pools[parent.Home].Fork(&fork.Table, &parent.Table, parent.Computed, room, spare); ok {
			fork.stage, fork.Home, fork.Computed = running, parent.Home, parent.Computed
			s.admitted = append(s.admitted, fork)
			s.copy(fork, tail)
			return
		}
	}
	s.enqueue(fork, 0)
}
