package scheduler

import (
	"slices"

	"baton/internal/device"
	"baton/internal/engine/speculate"
)

// makeDraftRoom gives sequences room for a draft, and for a drafter to write the next.
// It takes no block that has been promised, so nobody is preempted for it.
func (s *Scheduler) makeDraftRoom() {
	s.tally()
	for _, seq := range s.admitted {
		room, h := min(len(seq.Tokens)+2*s.policy.MaxDraft+1, seq.mostKV()), &s.homes[seq.Home]
		if seq.inUse() || room <= seq.Table.Room() {
			continue
		}
		promised := h.promised - s.promised(seq, seq.Table.Room()) + s.promised(seq, room)
		if s.pools[seq.Home].GrowSparing(&seq.Table, room, promised) {
			h.promised = promised
		}
	}
}

// draftRows is the rows that a plan with that many decoding sequences has for drafts. Prompts keep half.
func (s *Scheduler) draftRows(share, decoding int) int {
	if decoding < len(s.admitted) {
		return (s.policy.Rows - share) / 2
	}
	return s.policy.Rows - share
}

// addDraft adds up to that many rows to the plan's last segment, which ends with the newest
// token of seq. Each is sampled as if the draft up to it had been generated.
func (p *Plan) addDraft(seq *Sequence, rows int) int {
	length := len(seq.Tokens)
	draft := seq.Guess.Offer(length)
	draft = draft[:min(len(draft), rows, min(seq.Table.Room(), seq.mostKV())-length)]
	if end := slices.IndexFunc(draft, func(id int32) bool { return slices.Contains(seq.EndTokens, id) }); end >= 0 {
		draft = draft[:end] // nothing follows it, so it needs no row
	}
	past := append(seq.Tokens, draft...) // beyond its length, where only this plan looks
	seq.Tokens = past[:length]
	for i, token := range draft {
		p.Tokens, p.Positions = append(p.Tokens, token), append(p.Positions, int32(length+i))
		p.sample(seq.sampling(past[:length+i+1]))
	}
	last := len(p.Segments) - 1
	seq.planned += len(draft)
	p.Segments[last].Rows += len(draft)
	p.draws[last].drafts = len(draft)
	return len(draft)
}

// draft is the tokens of a segment's draft, given the row after its last.
func (p *Plan) draft(segment, end int) []int32 { return p.Tokens[end-p.draws[segment].drafts : end] }

// accepted is how many tokens of its draft a sequence has sampled.
func accepted(draft []int32, sampled []device.Token) (count int) {
	for count < len(draft) && sampled[count].ID == draft[count] {
		count++
	}
	return count
}

// commitDraft gives a sequence its accepted tokens and the one after them. The KV
// of the other rows lies beyond Computed, so it is never published, and is overwritten.
func (s *Scheduler) commitDraft(seq *Sequence, draft []int32, sampled []device.Token) {
	count := accepted(draft, sampled)
	for i := range count {
		s.gain(seq, &sampled[i])
		s.events[len(s.events)-1].Accepted = true
	}
	s.advance(seq, len(seq.Tokens))
	s.accept(seq, sampled[count:count+1])
}

// Outcome is what a plan that has run makes of one of its segments.
type Outcome struct {
	speculate.Sequence
	Drafted, Accepted int
}

// Outcomes appends what Commit will find in each segment. It changes nothing that Commit reads.
func (s *Scheduler) Outcomes(outcomes []Outcome, p *Plan, tokens []device.Token) []Outcome {
	end := 0
	for i, seq := range p.Sequences {
		drawn := p.draws[i]
		end += p.Segments[i].Rows
		o := Outcome{Drafted: drawn.drafts, Sequence: speculate.Sequence{
			Tokens: seq.Tokens, Kept: p.Segments[i].Rows, Salt: seq.Table.Salt,
			Room: s.drafterRoom(seq),
		}}
		if drawn.choices > 0 {
			o.follow(seq, p.draft(i, end), tokens[drawn.scores:])
		}
		outcomes, tokens = append(outcomes, o), tokens[drawn.scores+drawn.choices+drawn.drafts:]
	}
	return outcomes
}

// drafterRoom takes in the rest of the last block, which is the sequence's own. A context request has no other room to draft in.
func (s *Scheduler) drafterRoom(seq *Sequence) int {
	pool := s.pools[seq.Home]
	return min(pool.BlocksFor(seq.Table.Room())*pool.TokensPerBlock(), seq.Computed+s.policy.Ahead())
}

func (o *Outcome) follow(seq *Sequence, draft []int32, sampled []device.Token) {
	length := len(seq.Tokens)
	o.Accepted = accepted(draft, sampled)
	o.Kept -= o.Drafted - o.Accepted
	last := sampled[o.Accepted].ID
	o.Tokens = append(seq.Tokens[:length+o.Accepted], last) // addDraft has put the accepted tokens there
	seq.Tokens = o.Tokens[:length]
	switch {
	case seq.cancelled || slices.Contains(seq.EndTokens, last):
	case seq.KeepKV: // its draft is for the worker that goes on
		o.Want = speculate.MaxDraft
	default:
		o.Want = max(seq.mostKV()-len(o.Tokens), 0)
	}
}
