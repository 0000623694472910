package automaton

import (
	"slices"
)

// Words is exactly these strings.
func Words(budget *Budget, words []string) *DFA {
	if len(words) == 0 {
		return &DFA{}
	}
	tree := &DFA{make([]State, 1)}
	for _, word := range slices.Sorted(slices.Values(words)) {
		tree.States[tree.grow(budget, []rune(word))].Accepts = true
	}
	return tree
}

// grow adds a path to a tree, and returns its end. Paths must come in ascending order.
func (d *DFA) grow(budget *Budget, path []rune) (state int32) {
	for _, r := range path {
		next := d.Step(state, r)
		if next == Dead {
			if !budget.Spend(stateCost / 2) {
				break
			}
			next = int32(len(d.States))
			d.States[state].Edges = append(d.States[state].Edges, Edge{Range{r, r}, next})
			d.States = append(d.States, State{})
		}
		state = next
	}
	return state
}

// FreeText is the strings over the characters up to last, and those of the given words, that have none
// of excluded. If there are stops, it is only those that end with their first stop. No word may be empty.
func FreeText(budget *Budget, last rune, stops, excluded [][]rune) *DFA {
	words := slices.Concat(stops, excluded)
	slices.SortFunc(words, slices.Compare)
	alphabet := slices.Compact(slices.Sorted(slices.Values(slices.Concat(words...))))
	s := newSearch(budget, words)
	stopped, forbidden := s.found(stops), s.found(excluded)
	return Explore(budget, int32(0), func(from int32, edge func(Range, int32)) bool {
		if stopped[from] {
			return true
		}
		next := rune(0)
		for _, r := range alphabet {
			edge(Range{next, min(r-1, last)}, 0)
			if to := s.step(budget, from, r); stopped[to] || !forbidden[to] {
				edge(Range{r, r}, to)
			}
			next = r + 1
		}
		edge(Range{next, last}, 0)
		return len(stops) == 0
	})
}

// search finds words in a text, after Aho and Corasick. A state is the longest start of a word that the text ends with.
type search struct {
	tree     *DFA
	fallback []int32 // by state, the next longest
	order    []int32 // of the states, shortest first
}

func newSearch(budget *Budget, sorted [][]rune) *search {
	s := &search{tree: &DFA{make([]State, 1)}, order: []int32{0}}
	for _, word := range sorted {
		s.tree.grow(budget, word)
	}
	s.fallback = make([]int32, len(s.tree.States))
	for i := 0; i < len(s.order); i++ {
		for _, e := range s.tree.States[s.order[i]].Edges {
			if s.order = append(s.order, e.To); i > 0 {
				s.fallback[e.To] = s.step(budget, s.fallback[s.order[i]], e.Lo)
			}
		}
	}
	return s
}

func (s *search) step(budget *Budget, state int32, r rune) int32 {
	for budget.Spend(1) {
		if next := s.tree.Step(state, r); next != Dead || state == 0 {
			return max(next, 0)
		}
		state = s.fallback[state]
	}
	return 0
}

// found says, by state, whether the text ends with one of words.
func (s *search) found(words [][]rune) []bool {
	found := make([]bool, len(s.order))
	for _, word := range words {
		state := int32(0)
		for _, r := range word {
			state = s.tree.Step(state, r)
		}
		if state != Dead { // as it is only if the budget ran out
			found[state] = true
		}
	}
	for _, state := range s.order {
		found[state] = found[state] || found[s.fallback[state]]
	}
	return found
}
