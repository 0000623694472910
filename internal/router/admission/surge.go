package admission

import "time"

const (
	// A round lasts until some requests have been served, so that it suits a model of any
	// speed. It ends when the queue has grown by more than chance, or has had time to.
	roundTime                        = 300 * time.Millisecond
	leastServed, mostServed          = 2, 32
	leastGrowth, roundsUntilOverload = 8, 3
	// calmTime is how long there must have been no refusal for an overload to be over.
	calmTime = time.Second
)

// surge tells lasting overload from a burst, and from a fixed number of clients that each
// wait for their answer. All three make a queue, but only the first keeps it growing.
type surge struct {
	lasting     bool
	lastRefusal time.Time

	began         time.Time // of this round
	length, count int       // of the queue then, and of the requests served since
	growingRounds int
}

// emptied notes an arrival that found no queue.
func (s *surge) emptied(now time.Time) {
	*s = surge{lasting: s.lasting && now.Sub(s.lastRefusal) < calmTime, lastRefusal: s.lastRefusal, began: now}
}

func (s *surge) refused(now time.Time) { s.lasting, s.lastRefusal = true, now }

// served notes that a request has left the queue, which now has this length.
func (s *surge) served(now time.Time, length int) {
	s.count++
	growth := length - s.length
	if now.Sub(s.began) < roundTime || s.count < leastServed || growth < leastGrowth && s.count < mostServed {
		return
	}
	if s.growingRounds++; growth < max(leastGrowth, s.count/8) {
		s.growingRounds = 0
	}
	s.lasting = s.lasting || s.growingRounds >= roundsUntilOverload
	s.began, s.length, s.count = now, length, 0
}
