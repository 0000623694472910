package scheduler

import (
	"slices"

	"baton/internal/device"
	"baton/internal/model"
)

// Plan is one step's work. It keeps its memory from step to step.
type Plan struct {
	model.Batch
	Sequences []*Sequence // one for each of Batch.Segments
}

// Abandoned says whether every sequence of the plan has been cancelled.
func (p *Plan) Abandoned() bool {
	return !slices.ContainsFunc(p.Sequences, func(seq *Sequence) bool { return !seq.cancelled })
}

func (p *Plan) reset() {
	clear(p.Sequences)
	p.Sequences, p.Segments = p.Sequences[:0], p.Segments[:0]
	p.Tokens, p.Positions = p.Tokens[:0], p.Positions[:0]
	p.SampleRows, p.Sampling = p.SampleRows[:0], p.Sampling[:0]
}

func (p *Plan) add(seq *Sequence, rows int) {
	seq.inUse, seq.midPrompt = true, rows < seq.pending()
	p.Sequences = append(p.Sequences, seq)
	p.Segments = append(p.Segments, device.Segment{Rows: rows, Position: seq.Computed, Blocks: seq.Table.Blocks})
	for position := seq.Computed; position < seq.Computed+rows; position++ {
		p.Tokens = append(p.Tokens, seq.Tokens[position])
		p.Positions = append(p.Positions, int32(position))
	}
	if !seq.midPrompt {
		how := seq.Sampling
		how.Position = len(seq.Tokens)
		p.SampleRows = append(p.SampleRows, int32(len(p.Tokens)-1))
		p.Sampling = append(p.Sampling, how)
	}
}

// Plan fills p with the next step, and says whether there is one: a row for
// every stream that is decoding, and then prompts in order of arrival.
func (s *Scheduler) Plan(p *Plan) bool {
	p.reset()
	s.makeRoom()
	if !s.limits.ChunkedPrefill {
		for _, seq := range s.admitted {
			if seq.midPrompt && !seq.inUse {
				p.add(seq, min(seq.pending(), s.limits.Rows))
				return true
			}
		}
	}
	for _, seq := range s.admitted {
		if !seq.inUse && seq.pending() == 1 {
			p.add(seq, 1)
		}
	}
	for _, seq := range s.admitted {
		free := s.limits.Rows - len(p.Tokens)
		if free == 0 {
			break
		}
		if !seq.inUse {
			// Requests that arrive together often begin alike.
			seq.skipTo(s.pool.Skip(&seq.Table, seq.reusable(), seq.Computed))
			p.add(seq, min(seq.pending(), free))
		}
	}
	return len(p.Sequences) > 0
}

// makeRoom gives every running sequence a slot for its newest token.
func (s *Scheduler) makeRoom() {
	before := s.preemptions
	for i := 0; i < len(s.admitted); i++ {
		seq := s.admitted[i]
		for !seq.inUse && seq.stage == running && !s.pool.Grow(&seq.Table, len(seq.Tokens)) {
			victim := s.youngest()
			victim.preempted = true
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
		if !seq.inUse {
			return seq
		}
	}
	panic("scheduler: no sequence to preempt, not even the one that needs room")
}

// Commit records that p has run, and that it sampled these tokens. The tokens of
// an abandoned plan are not read.
func (s *Scheduler) Commit(p *Plan, tokens []device.Token) {
	next := 0
	for i, seq := range p.Sequences {
		sampled := !seq.midPrompt
		if s.resume(seq) {
			s.advance(seq, seq.Computed+p.Segments[i].Rows)
			if sampled {
				s.accept(seq, &tokens[next])
			}
		}
		if sampled {
			next++
		}
	}
	p.reset()
	s.admit()
}
