package match

import (
	"baton/internal/engine/grammar/rules"
)

// term is a set of byte strings: what may still come. Equal terms of an arena have one number,
// and every term but nothing has at least one string, which is why there are no dead ends.
type term int32

const (
	unknown term = iota - 1
	nothing
	empty // only the empty string
)

type kind int32

const (
	constantKind kind = iota
	byteKind          // one byte from least to most
	sequenceKind      // first, which is no sequence, and then rest
	choiceKind        // first, which is no choice, or rest; in descending order of their heads
	repeatKind        // first, least to most times
	ruleKind          // the program's rule number index
	stringsKind       // least to most more characters of rule number index, from state rest
	unspacedKind      // first, unless it begins with a space
	holeKind          // the derivative of rule number index, which is being computed
)

// shape is all that tells terms apart. As a sequence is a list, it is also the parser's stack.
type shape struct {
	kind        kind
	first, rest term
	index       int32
	least, most int32
}

type node struct {
	shape
	nullable bool // it has the empty string
	open     bool // it has a hole
	visits   uint8
	edges    int32 // the newest of its derivatives
	mask     int32
}

// intern finds or makes the term of a shape.
func (a *arena) intern(s shape, nullable bool) term {
	slot := a.slot(&s)
	if *slot != nothing {
		return *slot
	}
	a.work--
	t := term(len(a.nodes))
	open := s.kind == holeKind || (s.kind == sequenceKind || s.kind == choiceKind) && (a.nodes[s.first].open || a.nodes[s.rest].open)
	a.nodes, a.rowOf, *slot = append(a.nodes, node{shape: s, nullable: nullable, open: open}), append(a.rowOf, 0), t
	if 2*len(a.nodes) > len(a.slots) {
		a.slots = make([]term, 4*len(a.slots))
		for other := empty + 1; other <= t; other++ {
			*a.slot(&a.nodes[other].shape) = other
		}
	}
	return t
}

// slot is a shape's place in an open-addressed table, which is several times as fast here as a map.
func (a *arena) slot(s *shape) *term {
	const odd = 0x9e3779b97f4a7c15
	hash := (uint64(s.first)<<32 | uint64(s.rest)) * odd
	hash = (hash ^ hash>>32 ^ (uint64(s.least)<<32 | uint64(s.most))) * odd
	hash = (hash ^ hash>>32 ^ (uint64(s.index)<<32 | uint64(s.kind))) * odd
	for i := int(hash >> 33); ; i++ {
		if slot := &a.slots[i&(len(a.slots)-1)]; *slot == nothing || a.nodes[*slot].shape == *s {
			return slot
		}
	}
}

func (a *arena) bytes(lo, hi byte) term {
	return a.intern(shape{kind: byteKind, least: int32(lo), most: int32(hi)}, false)
}

// literal is text and then rest.
func (a *arena) literal(text string, rest term) term {
	for i := len(text) - 1; i >= 0; i-- {
		rest = a.sequence(a.bytes(text[i], text[i]), rest)
	}
	return rest
}

func (a *arena) sequence(first, rest term) term {
	switch {
	case first == nothing || rest == nothing:
		return nothing
	case first == empty:
		return rest
	case rest == empty:
		return first
	}
	a.work--
	if n := a.nodes[first].shape; n.kind == sequenceKind {
		first, rest = n.first, a.sequence(n.rest, rest)
	}
	return a.intern(shape{kind: sequenceKind, first: first, rest: rest}, a.nodes[first].nullable && a.nodes[rest].nullable)
}

// behead splits a term into what it begins with and what follows that.
func (a *arena) behead(t term) (head, tail term) {
	if n := &a.nodes[t]; n.kind == sequenceKind {
		return n.first, n.rest
	}
	return t, empty
}

// options splits a term into its first option and the others.
func (a *arena) options(t term) (first, others term) {
	if n := &a.nodes[t]; n.kind == choiceKind {
		return n.first, n.rest
	}
	return t, nothing
}

// union merges two lists of options. Those with one head become one, so that
// literals form a tree, and the stacks of an ambiguous parse share their tops.
func (a *arena) union(x, y term) term {
	if a.work--; x == nothing || x == y || a.work < 0 {
		return y
	}
	if y == nothing {
		return x
	}
	firstX, restX := a.options(x)
	firstY, restY := a.options(y)
	headX, tailX := a.behead(firstX)
	headY, tailY := a.behead(firstY)
	switch {
	case headX > headY:
		return a.choice(firstX, a.union(restX, y))
	case headX < headY:
		return a.choice(firstY, a.union(x, restY))
	}
	return a.choice(a.sequence(headX, a.unionOfTails(tailX, tailY)), a.union(restX, restY))
}

// unionOfTails remembers its results, since stacks share their parts.
func (a *arena) unionOfTails(x, y term) term {
	if x == y {
		return x
	}
	t, known := a.unions[[2]term{x, y}]
	if !known {
		t = a.union(x, y)
		a.unions[[2]term{x, y}] = t
	}
	return t
}

func (a *arena) choice(first, rest term) term {
	if rest == nothing {
		return first
	}
	return a.intern(shape{kind: choiceKind, first: first, rest: rest}, a.nodes[first].nullable || a.nodes[rest].nullable)
}

func (a *arena) repeat(part term, least, most int32) term {
	if a.nodes[part].nullable {
		least = 0
	}
	switch {
	case least > most || part == nothing && least > 0:
		return nothing
	case most == 0 || part == nothing || part == empty:
		return empty
	}
	return a.intern(shape{kind: repeatKind, first: part, least: least, most: most}, least == 0)
}

// fewer is a pair of limits after one more item.
func fewer(least, most int32) (int32, int32) {
	if most != rules.Unbounded {
		most--
	}
	return max(least-1, 0), most
}
