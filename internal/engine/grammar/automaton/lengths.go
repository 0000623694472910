package automaton

import "math"

// Never is a length that no string has. As an upper limit, it is none.
const Never = math.MaxInt32

// Lengths tells how long the strings are that a DFA accepts from each of its states.
// With it, limits on length are counted and not built into states, and still leave no dead end.
type Lengths struct {
	states   int
	shortest []int32 // by least length and then by state
}

// Lengths can be asked about least lengths up to this one.
func (d *DFA) Lengths(budget *Budget, least int32) Lengths {
	l := Lengths{len(d.States), d.Distances(func(s *State) bool { return s.Accepts }, func(Range) bool { return true })}
	for row := int32(0); row < least && !d.Empty() && !budget.Spent(); row++ {
		for _, state := range d.States {
			budget.Spend(1 + len(state.Edges)/4)
			best := int32(Never)
			for _, e := range state.Edges {
				if rest := l.Shortest(e.To, row); rest < best {
					best = rest + 1
				}
			}
			l.shortest = append(l.shortest, best)
		}
	}
	return l
}

// Shortest is the length of the shortest string of least characters or more that is accepted from a state, or Never.
func (l Lengths) Shortest(state, least int32) int32 {
	if at := int(least)*l.states + int(state); at < len(l.shortest) {
		return l.shortest[at]
	}
	return Never
}

// Reach says whether a string of least to most characters is accepted from a state.
func (l Lengths) Reach(state, least, most int32) bool {
	shortest := l.Shortest(state, least)
	return shortest != Never && shortest <= most
}
