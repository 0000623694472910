package engine

import (
	"slices"

	"baton/internal/engine/grammar"
	"baton/internal/engine/scheduler"
)

// Structure is what a request's output must look like. A choice's masks follow from its
// tokens alone, so hand-over, preemption and failover need to carry nothing for it.
type Structure struct {
	Grammar *grammar.Grammar
	Ends    []int32 // the tokens that may follow a complete output
	Field   string  // what errors call it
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
	g := &guide{field: r.Structure.Field, due: make([]bool, len(choices))}
	for i, seq := range choices {
		matcher, past := r.Structure.Grammar.NewMatcher(len(r.Prompt), r.Structure.Ends), slices.Clip(r.Prompt)
		seq.Sampling.Constraint = matcher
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
