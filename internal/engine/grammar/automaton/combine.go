package automaton

import (
	"cmp"
	"slices"
	"unicode"
)

// Intersect is the strings of both.
func Intersect(budget *Budget, a, b *DFA) *DFA {
	switch {
	case a == Anything:
		return b
	case b == Anything:
		return a
	}
	return combine(budget, a, b, func(inA, inB bool) bool { return inA && inB })
}

// Union is the strings of either.
func Union(budget *Budget, a, b *DFA) *DFA {
	return combine(budget, a, b, func(inA, inB bool) bool { return inA || inB })
}

// Subtract is the strings of a that are not of b.
func Subtract(budget *Budget, a, b *DFA) *DFA {
	if b.Empty() {
		return a
	}
	return combine(budget, a, b, func(inA, inB bool) bool { return inA && !inB })
}

// combine runs both automata side by side.
func combine(budget *Budget, a, b *DFA, keep func(inA, inB bool) bool) *DFA {
	return Explore(budget, [2]int32{}, func(from [2]int32, edge func(Range, [2]int32)) bool {
		left, right := cursor(a.edges(from[0])), cursor(b.edges(from[1]))
		for lo := rune(0); lo <= unicode.MaxRune && budget.Spend(1); {
			toA, lastA := left.at(lo)
			toB, lastB := right.at(lo)
			hi := min(lastA, lastB)
			if keep(toA != Dead, toB != Dead) || keep(toA != Dead, false) {
				edge(Range{lo, hi}, [2]int32{toA, toB})
			}
			lo = hi + 1
		}
		return keep(a.accepts(from[0]), b.accepts(from[1]))
	})
}

// cursor is the edges that a sweep upwards has yet to pass.
type cursor []Edge

// at is where r leads, and the last character that does the same.
func (c *cursor) at(r rune) (to int32, last rune) {
	for len(*c) > 0 && (*c)[0].Hi < r {
		*c = (*c)[1:]
	}
	switch {
	case len(*c) == 0:
		return Dead, unicode.MaxRune
	case (*c)[0].Lo > r:
		return Dead, (*c)[0].Lo - 1
	}
	return (*c)[0].To, (*c)[0].Hi
}

// Over is the strings of any length whose characters are in ranges, or if negated in none of them.
func Over(budget *Budget, ranges []Range, negated bool) *DFA {
	ranges = slices.SortedFunc(slices.Values(ranges), func(a, b Range) int { return cmp.Compare(a.Lo, b.Lo) })
	return Explore(budget, 0, func(_ int, edge func(Range, int)) bool {
		next := rune(0)
		for _, r := range ranges {
			if negated {
				edge(Range{next, r.Lo - 1}, 0)
			} else {
				edge(Range{max(next, r.Lo), r.Hi}, 0)
			}
			next = max(next, r.Hi+1)
		}
		if negated {
			edge(Range{next, unicode.MaxRune}, 0)
		}
		return true
	})
}

// Sized is the strings of least to most characters. most may be Never.
func Sized(budget *Budget, least, most int32) *DFA {
	return Explore(budget, int32(0), func(length int32, edge func(Range, int32)) bool {
		switch all := (Range{0, unicode.MaxRune}); {
		case length >= least && most == Never:
			edge(all, length)
		case length < most:
			edge(all, length+1)
		}
		return least <= length && length <= most
	})
}
