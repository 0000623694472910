package scheduler

import (
	"slices"

	"baton/internal/kvcache"
	"baton/internal/model"
)

// copies is the block copies that have not been committed, oldest first.
//
// They pin nothing. Plans run in order and copy before they compute, so no plan
// can disturb one. Only a transfer writes out of that order, and so it waits.
type copies struct {
	list    []model.Copy
	planned int // of list, in plans
	tokens  int // that the rest are made for
}

func (s *Scheduler) copy(seq *Sequence, tail kvcache.Tail) {
	for _, c := range tail.Copies {
		s.copies.list = append(s.copies.list, model.Copy{Home: int32(seq.Home), From: c.From, To: c.To})
	}
	s.copies.tokens += tail.Tokens
}

func (c *copies) plan(p *Plan) {
	p.Copies, p.CopiedTokens = append(p.Copies, c.list[c.planned:]...), c.tokens
	c.planned, c.tokens = len(c.list), 0
}

func (s *Scheduler) commitCopies(p *Plan) {
	if len(p.Copies) == 0 {
		return
	}
	s.copies.list = slices.Delete(s.copies.list, 0, len(p.Copies))
	s.copies.planned -= len(p.Copies)
	for _, seq := range s.admitted {
		if seq.unready {
			s.announce(seq)
		}
	}
}

// announce lets the caller fill a remote sequence's blocks, unless a copy still uses one.
func (s *Scheduler) announce(seq *Sequence) {
	own := seq.Table.Blocks[s.pools.BlocksFor(seq.Computed)*s.pools[0].Groups():]
	seq.unready = slices.ContainsFunc(s.copies.list, func(c model.Copy) bool {
		return int(c.Home) == seq.Home && (slices.Contains(own, c.From) || slices.Contains(own, c.To))
	})
	if !seq.unready {
		s.events = append(s.events, Event{Kind: Reserved, Sequence: seq})
	}
}
