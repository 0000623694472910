package match

import (
	"slices"

	"baton/internal/engine/grammar/automaton"
	"baton/internal/engine/grammar/rules"
)

// plainRuns says how much plain text a rule's automaton is sure to take.
type plainRuns struct {
	run []int32 // by state, were there no limits on length
	// slack is the most characters, beyond its least, that it can take to finish after a plain one.
	slack int32
}

func newPlainRuns(r *rule) plainRuns {
	p := plainRuns{run: r.DFA.Distances(func(s *automaton.State) bool { return !takesAllPlain(s) }, touchesPlain)}
	reached := make([]bool, len(r.DFA.States))
	for i, state := range r.DFA.States {
		for _, e := range state.Edges {
			reached[e.To] = reached[e.To] || p.run[i] > 0 && touchesPlain(e.Range)
		}
	}
	for state := range reached {
		for least := int32(0); reached[state] && least <= r.Least; least++ {
			p.slack = max(p.slack, r.lengths.Shortest(int32(state), least)-least)
		}
	}
	return p
}

func takesAllPlain(s *automaton.State) bool {
	return !slices.ContainsFunc(plainCharacters, func(wanted automaton.Range) bool {
		for _, e := range s.Edges {
			if e.Lo <= wanted.Lo && wanted.Lo <= e.Hi {
				wanted.Lo = e.Hi + 1
			}
		}
		return wanted.Lo <= wanted.Hi
	})
}

// plainRun is a number of characters up to which any plain text may begin t. It may be too low.
// If exact is set, no longer plain text may.
func (a *arena) plainRun(t term) (run int32, exact bool) {
	head, tail := a.behead(t)
	if n := a.nodes[head].shape; n.kind == stringsKind {
		next, _ := a.behead(tail)
		run = a.stringsRun(n)
		if run == n.most && (tail == empty || next == a.bytes('"', '"')) {
			return run, true
		}
	}
	const lookFurther = 64 // terms; a low answer only costs time
	left := lookFurther
	return a.leastRun(t, &left), false
}

func (a *arena) leastRun(t term, left *int) int32 {
	if *left--; *left < 0 {
		return 0
	}
	switch n := a.nodes[t].shape; {
	case n.kind == stringsKind:
		return a.stringsRun(n)
	case n.kind == ruleKind:
		return a.leastRun(a.body(n.index), left)
	case n.kind == choiceKind, n.kind == sequenceKind && a.nodes[n.first].nullable:
		return max(a.leastRun(n.first, left), a.leastRun(n.rest, left))
	case n.kind == sequenceKind, n.kind == repeatKind:
		return a.leastRun(n.first, left)
	}
	return 0
}

func (a *arena) stringsRun(s shape) int32 {
	p := &a.program.rules[s.index].plain
	switch {
	case s.most == rules.Unbounded && s.least == 0:
		return p.run[s.rest]
	case p.slack > s.most-s.least || p.slack > automaton.Never/2: // the latter stands for never
		return 0
	}
	return min(p.run[s.rest], s.most-p.slack)
}
