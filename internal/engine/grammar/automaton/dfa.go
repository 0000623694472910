// Package automaton builds and combines finite automata over characters: from regular
// expressions, lists of words, and functions. Bytes and tokens are left to package match.
package automaton

import (
	"slices"
	"sort"
	"unicode"
)

// Budget bounds the work of one compilation. It counts steps and not time, so that all
// workers refuse the same grammars. Once it is spent every result is meaningless.
type Budget struct{ left int }

// NewBudget allows that many steps, each about as long as a few memory accesses.
func NewBudget(steps int) *Budget { return &Budget{steps} }

// Spend says whether the work may be done.
func (b *Budget) Spend(steps int) bool {
	b.left -= steps
	return b.left >= 0
}

// Spent says that some work was refused.
func (b *Budget) Spent() bool { return b.left < 0 }

// Dead is the state after a character that no accepted string goes on with.
const Dead = -1

// DFA is a set of strings. It starts in state 0, and every state leads to one that
// accepts, so the empty set has no states. It never changes.
type DFA struct{ States []State }

// State has edges that are disjoint and in ascending order.
type State struct {
	Accepts bool
	Edges   []Edge
}

// Range is the characters from Lo to Hi, both included.
type Range struct{ Lo, Hi rune }

// Edge leads to a state.
type Edge struct {
	Range
	To int32
}

// The halves of UTF-16 pairs are not characters.
const (
	FirstSurrogate = 0xd800
	LastSurrogate  = 0xdfff
)

// Anything is the set of all strings.
var Anything = &DFA{[]State{{Accepts: true, Edges: []Edge{{Range{0, unicode.MaxRune}, 0}}}}}

// Empty says that d accepts nothing.
func (d *DFA) Empty() bool { return len(d.States) == 0 }

// Step is the state after one more character.
func (d *DFA) Step(state int32, r rune) int32 {
	edges := d.edges(state)
	if i := sort.Search(len(edges), func(i int) bool { return edges[i].Hi >= r }); i < len(edges) && edges[i].Lo <= r {
		return edges[i].To
	}
	return Dead
}

// Has says whether d accepts text.
func (d *DFA) Has(text string) bool {
	state := int32(0)
	for _, r := range text {
		state = d.Step(state, r)
	}
	return d.accepts(state)
}

func (d *DFA) accepts(state int32) bool {
	return state != Dead && !d.Empty() && d.States[state].Accepts
}

func (d *DFA) edges(state int32) []Edge {
	if state == Dead || d.Empty() {
		return nil
	}
	return d.States[state].Edges
}

// These are the costs of building, in steps of a Budget.
const (
	stateCost = 24
	edgeCost  = 4
)

// Explore builds the DFA whose states are the keys that can be reached from start.
// visit gives a key's edges in ascending order, and says whether it accepts.
func Explore[K comparable](budget *Budget, start K, visit func(from K, edge func(Range, K)) bool) *DFA {
	keys, numbers := []K{start}, map[K]int32{start: 0}
	var states []State
	var edges []Edge
	add := func(r Range, key K) {
		if !budget.Spend(edgeCost) || r.Lo > r.Hi || r.Lo >= FirstSurrogate && r.Hi <= LastSurrogate {
			return
		}
		to, known := numbers[key]
		if !known {
			to = int32(len(keys))
			keys, numbers[key] = append(keys, key), to
		}
		if last := len(edges) - 1; last >= 0 && edges[last].To == to && edges[last].Hi+1 == r.Lo {
			edges[last].Hi = r.Hi
		} else {
			edges = append(edges, Edge{r, to})
		}
	}
	for len(states) < len(keys) && budget.Spend(stateCost) {
		edges = edges[:0]
		accepts := visit(keys[len(states)], add)
		states = append(states, State{accepts, slices.Clone(edges)})
	}
	if budget.Spent() {
		return &DFA{}
	}
	return trim(states)
}

// trim drops the states from which nothing is accepted.
func trim(states []State) *DFA {
	distances := (&DFA{states}).Distances(func(s *State) bool { return s.Accepts }, func(Range) bool { return true })
	numbers, kept := make([]int32, len(states)), states[:0]
	for i, state := range states {
		if numbers[i] = int32(len(kept)); distances[i] != Never {
			kept = append(kept, state)
		}
	}
	for i := range kept {
		kept[i].Edges = slices.DeleteFunc(kept[i].Edges, func(e Edge) bool { return distances[e.To] == Never })
		for j := range kept[i].Edges {
			kept[i].Edges[j].To = numbers[kept[i].Edges[j].To]
		}
	}
	return &DFA{kept}
}

// Distances is, for each state, the fewest usable edges that lead to a goal, or Never.
func (d *DFA) Distances(goal func(*State) bool, usable func(Range) bool) []int32 {
	distances, sources := make([]int32, len(d.States)), make([][]int32, len(d.States))
	var queue []int32
	for i := range d.States {
		if distances[i] = Never; goal(&d.States[i]) {
			distances[i], queue = 0, append(queue, int32(i))
		}
		for _, e := range d.States[i].Edges {
			if usable(e.Range) {
				sources[e.To] = append(sources[e.To], int32(i))
			}
		}
	}
	for ; len(queue) > 0; queue = queue[1:] {
		for _, source := range sources[queue[0]] {
			if distances[source] == Never {
				distances[source], queue = distances[queue[0]]+1, append(queue, source)
			}
		}
	}
	return distances
}
