package scheduler

// hitWorth is how many tokens of imbalance between pools one cached token makes up
// for. It keeps a conversation where its KV is, yet soon spreads a prefix that all share.
const hitWorth = 4

// home is what the admitted sequences of one pool lay claim to.
type home struct {
	tokens   int // that its ranks attend to
	promised int // blocks beyond those that the sequences have

	// Of the sequence that is being placed.
	cost  int
	tried bool
}

// tally counts every admitted sequence anew, and returns the rows that they have yet to compute.
func (s *Scheduler) tally() (rows int) {
	clear(s.homes)
	for _, seq := range s.admitted {
		rows += s.count(seq)
	}
	return rows
}

func (s *Scheduler) count(seq *Sequence) (rows int) {
	h := &s.homes[seq.Home]
	h.tokens += len(seq.Tokens)
	h.promised += s.promised(seq, seq.Table.Room())
	if seq.stage != running {
		return 0
	}
	return seq.pending()
}

// place opens a sequence's table in the cheapest pool that has room, and returns its cached tokens.
func (s *Scheduler) place(seq *Sequence) (cached int, ok bool) {
	room := s.room(seq, len(seq.Tokens))
	if seq.Table.Received = 0; seq.Remote {
		seq.Table.Received = len(seq.Tokens)
	}
	if s.stillRefused(seq, room) {
		return 0, false
	}
	for i := range s.homes {
		h := &s.homes[i]
		if h.tried = false; len(s.homes) > 1 {
			h.cost = h.tokens - hitWorth*s.pools[i].Cached(&seq.Table, seq.reusable())
		}
	}
	for range s.homes {
		at := s.cheapest()
		s.homes[at].tried = true
		if cached, ok = s.pools[at].Open(&seq.Table, seq.reusable(), room, s.homes[at].promised+s.ownPromise(seq, room)); ok {
			seq.Home, s.nextHome = at, (at+1)%len(s.homes)
			break
		}
	}
	return cached, ok
}

// stillRefused spares the head of the queue a walk along its prompt in every step that it waits.
func (s *Scheduler) stillRefused(seq *Sequence, room int) bool {
	for i, pool := range s.pools {
		if !pool.StillRefuses(&seq.Table, seq.reusable(), room, s.homes[i].promised+s.ownPromise(seq, room)) {
			return false
		}
	}
	return true
}

func (s *Scheduler) cheapest() int {
	best := -1
	for i := range s.homes {
		at := (s.nextHome + i) % len(s.homes)
		if h := &s.homes[at]; !h.tried && (best < 0 || h.cost < s.homes[best].cost) {
			best = at
		}
	}
	return best
}
