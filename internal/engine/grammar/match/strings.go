package match

import (
	"unicode/utf8"

	"baton/internal/engine/grammar/automaton"
)

// mustEscape is the bytes that cannot stand for themselves in a JSON string.
var mustEscape = func() byteSet {
	s := byteRange(0, ' '-1)
	s.add('"', '"')
	s.add('\\', '\\')
	return s
}()

// strings is the rest of a rule's strings, from a state of its automaton.
func (a *arena) strings(index, state, least, most int32) term {
	r := &a.program.rules[index]
	if state == automaton.Dead || !r.lengths.Reach(state, least, most) {
		return nothing
	}
	at := &r.DFA.States[state]
	if most == 0 || len(at.Edges) == 0 {
		return empty
	}
	return a.intern(shape{kind: stringsKind, index: index, rest: term(state), least: least, most: most}, at.Accepts && least == 0)
}

func (a *arena) deriveStrings(s shape, b byte, alike *byteSet) term {
	r, state := &a.program.rules[s.index], int32(s.rest)
	least, most := fewer(s.least, s.most)
	escape := r.Escaped && alike.split(mustEscape, b)
	if escape && !alike.split(byteRange('\\', '\\'), b) {
		return nothing
	}
	if !escape && alike.split(byteRange(0, utf8.RuneSelf-1), b) {
		return a.strings(s.index, stepASCII(r.DFA, state, b, alike), least, most)
	}
	to := nothing
	for _, e := range a.spelledEdges(place{s.index, state, escape}) {
		rest := e.spellings
		if !escape {
			rest = a.derive(rest, b, alike)
		}
		if rest != nothing {
			to = a.union(a.sequence(rest, a.strings(s.index, e.to, least, most)), to)
		}
	}
	return to
}

func stepASCII(dfa *automaton.DFA, state int32, b byte, alike *byteSet) int32 {
	to := dfa.Step(state, rune(b))
	var bytes byteSet // those that lead to the same state, or else all that lead anywhere
	for _, e := range dfa.States[state].Edges {
		if e.Lo >= utf8.RuneSelf {
			break
		}
		if e.To == to || to == automaton.Dead {
			bytes.add(byte(e.Lo), byte(min(e.Hi, utf8.RuneSelf-1)))
		}
	}
	alike.split(bytes, b)
	return to
}

// place is a state of a rule's automaton, perhaps after a backslash.
type place struct {
	index, state int32
	escape       bool
}

// spelledEdge is all the ways to one state that take more than one byte.
type spelledEdge struct {
	spellings term
	to        int32
}

func (a *arena) spelledEdges(at place) []spelledEdge {
	edges, known := a.spelled[at]
	if known {
		return edges
	}
	positions := map[int32]int{}
	for _, e := range a.program.rules[at.index].DFA.States[at.state].Edges {
		spellings := a.spell(e.Range, at.escape)
		if i, known := positions[e.To]; known {
			edges[i].spellings = a.union(spellings, edges[i].spellings)
		} else if spellings != nothing {
			positions[e.To], edges = len(edges), append(edges, spelledEdge{spellings, e.To})
		}
	}
	a.spelled[at] = edges
	return edges
}
