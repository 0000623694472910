package scheduler

import (
	"slices"
	"sort"

	"baton/internal/device"
	"baton/internal/model"
)

// Plan is one step's work. It keeps its memory from step to step.
type Plan struct {
	model.Batch
	Sequences []*Sequence // one for each of Batch.Segments
	scores    []int       // how many of its prompt's tokens each of them scores
}

// Abandoned says whether every sequence of the plan has been cancelled.
func (p *Plan) Abandoned() bool {
	return !slices.ContainsFunc(p.Sequences, func(seq *Sequence) bool { return !seq.cancelled })
}

func (p *Plan) reset() {
	clear(p.Sequences)
	clear(p.Sampling)
	p.Sequences, p.Segments, p.scores = p.Sequences[:0], p.Segments[:0], p.scores[:0]
	p.Tokens, p.Positions = p.Tokens[:0], p.Positions[:0]
	p.SampleRows, p.Sampling = p.SampleRows[:0], p.Sampling[:0]
}

func (p *Plan) add(seq *Sequence, rows int) {
	seq.inUse, seq.midPrompt = true, rows < seq.pending()
	scores := 0
	for position := seq.Computed; position < seq.Computed+rows; position++ {
		p.Tokens = append(p.Tokens, seq.Tokens[position])
		p.Positions = append(p.Positions, int32(position))
		if position >= len(seq.Scores) && position < cap(seq.Scores) {
			p.sample(device.Sampling{Past: seq.Tokens[:position+2], ScoreLast: true, LogProbs: true, Alternatives: seq.Sampling.Alternatives})
			scores++
		}
	}
	if !seq.midPrompt {
		p.sample(seq.sampling(seq.Tokens))
		for _, fork := range seq.Forks {
			how := fork.sampling(seq.Tokens)
			how.SameRow = true
			p.Sampling = append(p.Sampling, how)
		}
	}
	p.Sequences, p.scores = append(p.Sequences, seq), append(p.scores, scores)
	p.Segments = append(p.Segments, device.Segment{Rows: rows, Position: seq.Computed, Blocks: seq.Table.Blocks})
}

// sample draws from the newest row.
func (p *Plan) sample(how device.Sampling) {
	p.SampleRows = append(p.SampleRows, int32(len(p.Tokens)-1))
	p.Sampling = append(p.Sampling, how)
}

// Plan fills p with the next step, and says whether there is one: a row for
// every stream that is decoding, and then prompts in order of admission.
func (s *Scheduler) Plan(p *Plan) bool {
	p.reset()
	s.makeRoom()
	if !s.policy.ChunkedPrefill {
		for _, seq := range s.admitted {
			if seq.midPrompt && !seq.inUse {
				p.add(seq, min(seq.pending(), s.policy.Rows))
				return true
			}
		}
	}
	for _, seq := range s.admitted {
		if !seq.inUse && seq.pending() == 1 {
			p.add(seq, 1)
		}
	}
	s.planPrompts(p)
	s.begun = s.begun || len(p.Sequences) > 0
	return len(p.Sequences) > 0
}

func (s *Scheduler) planPrompts(p *Plan) {
	share := s.policy.Rows
	if s.policy.EqualProgress {
		for _, seq := range s.admitted {
			s.skipCached(seq)
		}
		share = s.equalShare(s.policy.Rows - len(p.Tokens))
	}
	for _, seq := range s.admitted {
		free := s.policy.Rows - len(p.Tokens)
		if free == 0 {
			return
		}
		if s.skipCached(seq); !seq.inUse {
			p.add(seq, min(seq.pending(), share, free))
		}
	}
}

// skipCached looks in the cache once more, since requests that arrive together often begin alike.
func (s *Scheduler) skipCached(seq *Sequence) {
	if !seq.inUse {
		held, tail := s.pool.Skip(&seq.Table, seq.reusable(), seq.Computed)
		seq.skipTo(held)
		s.copy(seq, tail)
	}
}

// equalShare is the most rows that every prompt can have, short ones leaving theirs to the rest.
func (s *Scheduler) equalShare(free int) int {
	return sort.Search(free, func(share int) bool {
		rows := 0
		for _, seq := range s.admitted {
			if !seq.inUse {
				rows += min(seq.pending(), share+1)
			}
		}
		return rows > free
	})
}

// makeRoom gives every running sequence a slot for its newest token.
func (s *Scheduler) makeRoom() {
	before := s.preemptions
	for i := 0; i < len(s.admitted); i++ {
		seq := s.admitted[i]
		for !seq.inUse && seq.stage == running && !s.pool.Grow(&seq.Table, len(seq.Tokens)) {
			victim := s.youngest()
			victim.replaying = true
			s.preemptions++
			s.requeue(victim)
		}
	}
	if s.preemptions > before {
		s.admit()
	}
}

// youngest is the latest sequence whose blocks can be taken.
func (s *Scheduler) youngest() *Sequence {
	for _, seq := range slices.Backward(s.admitted) {
		if !seq.inUse && !seq.lent {
			return seq
		}
	}
	panic("scheduler: no sequence to preempt, not even the one that needs room")
}

// Commit records that p has run, and gave a token for each of its Sampling. The
// tokens of an abandoned plan are not read.
func (s *Scheduler) Commit(p *Plan, tokens []device.Token) {
	next := 0
	for i, seq := range p.Sequences {
		scored := next + p.scores[i]
		sampled := scored
		if !seq.midPrompt {
			sampled += 1 + len(seq.Forks)
		}
		if s.resume(seq) {
			seq.Scores = append(seq.Scores, tokens[next:scored]...)
			s.advance(seq, seq.Computed+p.Segments[i].Rows)
			if sampled > scored {
				s.accept(seq, tokens[scored:sampled])
			}
		}
		next = sampled
	}
	p.reset()
	s.admit()
}
