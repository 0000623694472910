package match

import "baton/internal/engine/grammar/rules"

// edge is a derivative that has been computed, for all the bytes that share it.
type edge struct {
	bytes byteSet
	to    term
	next  int32 // the term's previous edge, or 0
}

// visitsForRow is how often a walk comes to a term before that gets a table of its edges.
const visitsForRow = 32

// step is what may follow a byte at the start of t.
func (a *arena) step(t term, b byte) term {
	alike := allBytes
	to := a.derive(t, b, &alike)
	if a.rowOf[t] == 0 {
		if a.nodes[t].visits++; a.nodes[t].visits < visitsForRow {
			return to
		}
		a.rowOf[t], a.rows = int32(len(a.rows)), append(a.rows, a.rows[:rowLength]...)
	}
	a.fillRow(t, &alike, to)
	return to
}

func (a *arena) steps(t term, text string) term {
	for i := 0; i < len(text) && t != nothing; i++ {
		alike := allBytes
		t = a.derive(t, text[i], &alike)
	}
	return t
}

// derive is Brzozowski's derivative. It narrows alike to bytes that would give the same as b.
func (a *arena) derive(t term, b byte, alike *byteSet) term {
	n := &a.nodes[t]
	switch n.kind {
	case constantKind:
		return nothing
	case byteKind:
		if alike.split(byteRange(byte(n.least), byte(n.most)), b) {
			return empty
		}
		return nothing
	}
	for i := n.edges; i != 0; i = a.edges[i].next {
		if e := &a.edges[i]; e.bytes.has(b) {
			alike.keep(&e.bytes)
			return e.to
		}
	}
	if a.work--; a.work < 0 {
		return nothing
	}
	own := allBytes
	to := a.deriveAnew(n.shape, b, &own)
	if !a.nodes[to].open {
		a.edges = append(a.edges, edge{own, to, a.nodes[t].edges})
		a.nodes[t].edges = int32(len(a.edges) - 1)
	}
	alike.keep(&own)
	return to
}

func (a *arena) deriveAnew(s shape, b byte, alike *byteSet) term {
	switch s.kind {
	case sequenceKind:
		to := a.sequence(a.derive(s.first, b, alike), s.rest)
		if a.nodes[s.first].nullable {
			to = a.union(to, a.derive(s.rest, b, alike))
		}
		return to
	case choiceKind:
		others := a.derive(s.rest, b, alike) // first, so that the newest term goes to the front of the list
		return a.union(a.derive(s.first, b, alike), others)
	case repeatKind:
		to := a.derive(s.first, b, alike)
		if to == nothing {
			return nothing
		}
		least, most := fewer(s.least, s.most)
		return a.sequence(to, a.repeat(s.first, least, most))
	case stringsKind:
		return a.deriveStrings(s, b, alike)
	case unspacedKind:
		if alike.split(byteRange(' ', ' '), b) {
			return nothing
		}
		return a.derive(s.first, b, alike)
	}
	return a.deriveRule(s.index, b, alike)
}

// deriveRule allows left recursion. Where a rule meets itself, its derivative X is left
// as a hole, and by Arden's lemma the equation X = X·loop | base has the solution base·loop*.
func (a *arena) deriveRule(index int32, b byte, alike *byteSet) term {
	hole := shape{kind: holeKind, index: index}
	if a.deriving[index] {
		return a.intern(hole, false)
	}
	a.deriving[index] = true
	to := a.derive(a.body(index), b, alike)
	a.deriving[index] = false
	loop, base := a.aroundHole(to, hole)
	return a.sequence(base, a.repeat(loop, 0, rules.Unbounded))
}

// aroundHole writes t as hole·loop | base. A hole is always at the very start.
func (a *arena) aroundHole(t term, hole shape) (loop, base term) {
	n := a.nodes[t]
	switch a.work--; {
	case n.shape == hole:
		return empty, nothing
	case !n.open || n.kind == holeKind || a.work < 0:
		return nothing, t
	}
	loop, base = a.aroundHole(n.first, hole)
	if n.kind == sequenceKind {
		return a.sequence(loop, n.rest), a.sequence(base, n.rest)
	}
	otherLoop, otherBase := a.aroundHole(n.rest, hole)
	return a.union(loop, otherLoop), a.union(base, otherBase)
}
