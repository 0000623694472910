// Package rankstest lets goroutines stand in for the processes of a worker. Only
// their meeting is simulated: their links are the real ones. Only tests import it.
package rankstest

import (
	"context"
	"slices"
)

// SimulatedMeeting implements ranks.Meeting in memory.
type SimulatedMeeting struct {
	rank  int
	boxes [][]chan []byte // by receiver and sender
}

// Meetings returns one for each rank.
func Meetings(size int) []SimulatedMeeting {
	boxes, meetings := make([][]chan []byte, size), make([]SimulatedMeeting, size)
	for rank := range size {
		for range size {
			boxes[rank] = append(boxes[rank], make(chan []byte, 2)) // a rank is at most one round ahead
		}
		meetings[rank] = SimulatedMeeting{rank, boxes}
	}
	return meetings
}

// Rank implements ranks.Meeting.
func (m SimulatedMeeting) Rank() int { return m.rank }

// Size implements ranks.Meeting.
func (m SimulatedMeeting) Size() int { return len(m.boxes) }

// AllGather implements ranks.Meeting.
func (m SimulatedMeeting) AllGather(ctx context.Context, mine []byte) (all [][]byte, err error) {
	for _, boxes := range m.boxes {
		boxes[m.rank] <- slices.Clone(mine)
	}
	for _, box := range m.boxes[m.rank] {
		select {
		case theirs := <-box:
			all = append(all, theirs)
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
	return all, nil
}
