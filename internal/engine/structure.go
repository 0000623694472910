package engine

import (
	"math"
	"slices"

	"baton/internal/device"
	"baton/internal/engine/grammar"
	"baton/internal/engine/scheduler"
)

// Structure is what a request's output must look like. A choice's masks follow from its
// tokens alone, so hand-over, preemption and failover need to carry nothing for it.
type Structure struct {
	Grammar *grammar.Grammar // may be nil if there is a Dictate
	Ends    []int32          // the tokens that may follow a complete output
	Field   string           // what errors call it
	// Dictate, unless it is nil, gives the tokens of which one is due after an output, or none. It must
	// not allocate. It has to wait where the grammar allows none of them, as within a character.
	Dictate func(output []int32) []int32
}

// dictation is the device.Constraint of a Structure that has a Dictate.
type dictation struct {
	next    func(output []int32) []int32
	prompt  int
	matcher *grammar.Matcher // nil without a grammar
}

func (d *dictation) Allow(mask []uint64, past []int32) {
	if d.matcher != nil {
		d.matcher.Allow(mask, past)
	} else {
		for i := range mask {
			mask[i] = math.MaxUint64
		}
	}
	due := d.next(past[d.prompt:])
	if !slices.ContainsFunc(due, func(id int32) bool { return int(id/64) < len(mask) && mask[id/64]>>(id%64)&1 != 0 }) {
		return
	}
	for i := range mask {
		var kept uint64
		for _, id := range due {
			if int(id/64) == i {
				kept |= 1 << (id % 64)
			}
		}
		mask[i] &= kept
	}
}

// constraint is for one choice, whose matcher is nil if there is no grammar.
func (s *Structure) constraint(prompt int, matcher *grammar.Matcher) device.Constraint {
	if s.Dictate == nil {
		return matcher
	}
	return &dictation{s.Dictate, prompt, matcher}
}

// guide makes a stream's masks in the goroutine that reads it, while the model computes
// the logits for them. The sampler then only copies them, unless the reader lags. A nil guide does nothing.
type guide struct {
	field    string
	matchers []*grammar.Matcher // by choice
	pasts    [][]int32          // by choice, the prompt and the tokens that have been read
	due      []bool             // by choice, whether its next mask has yet to be made
	err      error
}

func newGuide(r *Request, choices []*scheduler.Sequence) *guide {
	if r.Structure == nil {
		return nil
	}
	if r.Structure.Grammar == nil {
		for _, seq := range choices {
			seq.Sampling.Constraint = r.Structure.constraint(len(r.Prompt), nil)
		}
		return nil
	}
	g := &guide{field: r.Structure.Field, due: make([]bool, len(choices))}
	for i, seq := range choices {
		matcher, past := r.Structure.Grammar.NewMatcher(len(r.Prompt), r.Structure.Ends), slices.Clip(r.Prompt)
		seq.Sampling.Constraint = r.Structure.constraint(len(r.Prompt), matcher)
		if r.Resume != nil && !r.Resume[i].Finished {
			past = slices.Concat(past, r.Resume[i].IDs)
		}
		g.matchers, g.pasts = append(g.matchers, matcher), append(g.pasts, past)
		g.prepare(i)
	}
	return g
}

// follow takes note of new tokens. It makes their masks once there are none, so that the client gets them first.
func (g *guide) follow(tokens []Token) error {
	if g == nil {
		return nil
	}
	for i := range tokens {
		choice := tokens[i].Choice
		if tokens[i].Finish != Unfinished {
			g.prepare(choice) // a matcher that has failed allows only the end, which must not pass for a complete output
		}
		g.pasts[choice], g.due[choice] = append(g.pasts[choice], tokens[i].ID), tokens[i].Finish == Unfinished
	}
	for choice, due := range g.due {
		if due && len(tokens) == 0 {
			g.prepare(choice)
		}
	}
	return g.err
}

func (g *guide) prepare(choice int) {
	g.due[choice] = false
	if err := g.matchers[choice].Prepare(g.pasts[choice]); err != nil {
		g.err = &RequestError{Field: g.field, Message: err.Error()}
	}
}
