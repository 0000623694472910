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
	Sequences    []*Sequence // one for each of Batch.Segments
	CopiedTokens int         // that Batch.Copies are made for
	draws        []draws     // by segment
}

// draws counts the entries of Batch.Sampling that belong to one segment.
type draws struct{ scores, choices, drafts int }

// Abandoned says whether every sequence of the plan has been cancelled.
func (p *Plan) Abandoned() bool {
	return !slices.ContainsFunc(p.Sequences, func(seq *Sequence) bool { return !seq.cancelled })
}

func (p *Plan) reset() {
	clear(p.Sequences)
	clear(p.Sampling)
	p.Sequences, p.Segments, p.draws = p.Sequences[:0], p.Segments[:0], p.draws[:0]
	p.Homes, p.Copies = p.Homes[:0], p.Copies[:0]
	p.Tokens, p.Positions = p.Tokens[:0], p.Positions[:0]
	p.SampleRows, p.Sampling = p.SampleRows[:0], p.Sampling[:0]
}

func (p *Plan) add(seq *Sequence, rows int) {
	from := seq.Computed + seq.planned
	seq.planned += rows
	seq.midPrompt = seq.planned < seq.pending()
	var drawn draws
	for position := from; position < from+rows; position++ {
		p.Tokens = append(p.Tokens, seq.Tokens[position])
		p.Positions = append(p.Positions, int32(position))
		if position >= len(seq.Scores) && position < cap(seq.Scores) {
			p.sample(device.Sampling{Past: seq.Tokens[:position+2], ScoreLast: true, LogProbs: true, Alternatives: seq.Sampling.Alternatives})
			drawn.scores++
		}
	}
	if !seq.midPrompt {
		drawn.choices = 1 + len(seq.Forks)
		p.sample(seq.sampling(seq.Tokens))
		for _, fork := range seq.Forks {
			how := fork.sampling(seq.Tokens)
			how.SameRow = true
			p.Sampling = append(p.Sampling, how)
		}
	}
	p.Sequences, p.draws, p.Homes = append(p.Sequences, seq), append(p.draws, drawn), append(p.Homes, int32(seq.Home))
	p.Segments = append(p.Segments, device.Segment{Rows: rows, Position: from, Blocks: seq.Table.Blocks, Owner: seq.ID})
}

// sample draws from the newest row.
func (p *Plan) sample(how device.Sampling) {
	p.SampleRows = append(p.SampleRows, int32(len(p.Tokens)-1))
	p.Sampling = append(p.Sampling, how)
}

// Plan fills p with the next step, and says whether there is one. Up to
// Policy.Depth plans may be in flight; they must run and be committed in order.
func (s *Scheduler) Plan(p *Plan) bool {
	p.reset()
	s.makeRoom()
	if s.policy.MaxDraft > 0 {
		s.makeDraftRoom()
	}
	s.planRows(p)
	s.copies.plan(p)
	s.begun = s.begun || len(p.Sequences) > 0
	return len(p.Sequences)+len(p.Copies) > 0
}

// planRows gives a row to streams that are decoding, more for their drafts, and then to prompts in order of admission.
func (s *Scheduler) planRows(p *Plan) {
	decoding := 0
	for _, seq := range s.admitted {
		if !s.policy.ChunkedPrefill && seq.midPrompt && s.due(seq) > 0 {
			p.add(seq, min(s.due(seq), s.policy.Rows))
			return
		}
		if seq.decoding = seq.stage == running && seq.pending() == 1; seq.decoding {
			decoding++
		}
	}
	// Each plan in flight takes its share of the streams, so that no stage idles.
	share := (decoding + s.policy.Depth - 1) / s.policy.Depth
	spare := s.draftRows(share, decoding)
	for _, seq := range s.admitted {
		if len(p.Sequences) < share && seq.decoding && s.due(seq) == 1 {
			p.add(seq, 1)
			if s.policy.MaxDraft > 0 {
				spare -= p.addDraft(seq, spare)
			}
		}
	}
	s.planPrompts(p)
}

// due is the rows that a new plan may take. A prompt's chunks follow each other
// down the pipeline, since every stage stores one before it starts the next.
func (s *Scheduler) due(seq *Sequence) int {
	if seq.stage != running || seq.cancelled || seq.Table.Room() < len(seq.Tokens) {
		return 0
	}
	return max(seq.pending()-seq.planned, 0) // a draft has rows beyond the tokens
}

// duePrompt is due for a sequence that is not decoding.
func (s *Scheduler) duePrompt(seq *Sequence) int {
	if seq.decoding {
		return 0
	}
	return s.due(seq)
}

func (s *Scheduler) planPrompts(p *Plan) {
	share := s.policy.Rows
	if s.policy.EqualProgress {
		for _, seq := range s.admitted {
			s.skipCached(seq)
		}
		share = max(1, s.equalShare(s.policy.Rows-len(p.Tokens))) // drafts may leave fewer rows than prompts
	}
	for _, seq := range s.admitted {
		free := s.policy.Rows - len(p.Tokens)
		if free == 0 {
			return
		}
		s.skipCached(seq)
		if rows := min(s.duePrompt(seq), share, free); rows > 0 {
			p.add(seq, rows)
		}
	}
}

// skipCached looks in the cache once more, since requests that arrive together often begin alike.
func (s *Scheduler) skipCached(seq *Sequence) {
	if !seq.inUse() && s.duePrompt(seq) > 0 {
		held, tail := s.pools[seq.Home].Skip(&seq.Table, seq.reusable(), seq.Computed)
		seq.skipTo(held)
		s.copy(seq, tail)
	}
}

// equalShare is the most rows that every prompt can have, short ones leaving theirs to the rest.
func (s *Scheduler) equalShare(free int) int {
	return sort.Search(free, func(share int) bool {
		rows := 0
		for _, seq := range s.admitted {
			rows += min(s.duePrompt(seq), share+1)
		}
		return rows > free
	})
}

// makeRoom gives every running sequence a slot for its newest token. If the one
// that must give way is in a plan, the sequence waits for that plan instead.
func (s *Scheduler) makeRoom() {
	before := s.preemptions
	for i := 0; i < len(s.admitted); {
		seq := s.admitted[i]
		if seq.inUse() || s.pools[seq.Home].Grow(&seq.Table, len(seq.Tokens)) {
			i++
		} else if victim := s.youngest(seq.Home); victim.inUse() {
			i++
		} else {
			victim.replaying = true
			s.preemptions++
			s.requeue(victim)
		}
	}
	if s.preemptions > before {
		s.admit()
	}
}

// youngest is the latest sequence of a pool whose blocks no transfer uses.
func (s *Scheduler) youngest(home int) *Sequence {
	for _, seq := range slices.Backward(s.admitted) {
		if seq.Home == home && seq.stage == running && !seq.lent {
			return seq
		}
	}
	panic("scheduler: no sequence to preempt, not even the one that needs room")
}

// Commit records that p has run, and gave a token for each of its Sampling. The
// tokens of an abandoned plan are not read.
func (s *Scheduler) Commit(p *Plan, tokens []device.Token) {
	s.commitCopies(p)
	next, end := 0, 0
	for i, seq := range p.Sequences {
		scored := next + p.draws[i].scores
		sampled := scored + p.draws[i].choices + p.draws[i].drafts
		seq.planned -= p.Segments[i].Rows
		end += p.Segments[i].Rows
		switch {
		case !s.resume(seq):
		case p.draws[i].drafts > 0:
			s.commitDraft(seq, p.draft(i, end), tokens[scored:sampled])
		default:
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
