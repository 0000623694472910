package policy

// Arrival is how an event stands to those before it.
type Arrival int

// The ways in which an event can arrive.
const (
	InOrder Arrival = iota
	AfterGap
	AfterRestart
	Repeated
	Late // it fills an earlier gap
)

// sequenceMemory is how far back a repeated or late event is told from a restart.
// It is the size of event buffer that TensorRT-LLM's examples use.
const sequenceMemory = 1024

// Sequence checks the numbering of events that come without an epoch. A restart
// shows in its first event or, if that is lost, in an id that is used anew.
type Sequence struct {
	next int64
	seen [sequenceMemory]sighting
}

type sighting struct {
	following int64 // the id plus one, so that 0 is no event
	content   uint64
}

// Next is the id that should come next.
func (s *Sequence) Next() int64 { return s.next }

// Place records an event with these hashes. Created marks a cache's first.
func (s *Sequence) Place(id int64, created bool, hashes []uint64) Arrival {
	now := sighting{following: id + 1}
	for _, hash := range hashes {
		now.content = now.content*31 + hash
	}
	slot := &s.seen[uint64(id)%sequenceMemory]
	arrival := s.judge(id, created, *slot, now)
	if arrival == AfterRestart {
		*s = Sequence{}
	}
	*slot, s.next = now, max(s.next, id+1)
	return arrival
}

func (s *Sequence) judge(id int64, created bool, before, now sighting) Arrival {
	switch {
	case id == s.next:
		return InOrder
	case id > s.next:
		return AfterGap
	case created || id < s.next-sequenceMemory:
		return AfterRestart
	case before == now:
		return Repeated
	case before.following == now.following:
		return AfterRestart
	}
	return Late
}

// Apply takes an event for what its arrival makes it worth. A late one may have been
// undone since, so it adds only guesses; if it removes too much, guesses heal that.
func (x *Index) Apply(arrival Arrival, stored, removed []uint64) {
	switch arrival {
	case Repeated:
		return
	case Late:
		x.Guess(stored)
	case AfterGap:
		x.doubt()
		x.Store(stored)
	default:
		x.Store(stored)
	}
	x.Remove(removed)
}
