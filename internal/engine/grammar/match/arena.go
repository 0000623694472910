package match

import (
	"math/bits"
	"slices"
	"unsafe"

	"baton/internal/engine/grammar/rules"
)

// rowLength is the entries of one term's table.
const rowLength = 256

// arena is the terms of one grammar that have been needed so far, with their derivatives and masks:
// an automaton that is built as it runs. It only grows, and when it is full it is replaced.
type arena struct {
	program    *program
	vocabulary *Vocabulary
	// work is the steps that may still be taken. Once it is negative, the arena's results are wrong.
	work int

	nodes []node
	slots []term
	edges []edge
	rowOf []int32 // by term, where its table starts in rows. The first table knows nothing.
	rows  []term

	bodies    []term // by rule
	deriving  []bool // by rule
	unions    map[[2]term]term
	spelled   map[place][]spelledEdge
	spellings map[characters]term

	masks     []mask
	maskBytes int
	ids       []int32 // that masks list
	path      []term  // of a walk
}

func newArena(p *program, v *Vocabulary) *arena {
	const room = 1024 // terms, which most short outputs stay within
	return &arena{
		program: p, vocabulary: v,
		nodes: append(make([]node, 0, room), node{}, node{nullable: true}), slots: make([]term, 4*room), edges: make([]edge, 1, room),
		rowOf: make([]int32, 2, room), rows: slices.Repeat([]term{unknown}, rowLength),
		bodies: make([]term, len(p.rules)), deriving: make([]bool, len(p.rules)),
		unions: map[[2]term]term{}, spelled: map[place][]spelledEdge{}, spellings: map[characters]term{},
		masks: make([]mask, 1), path: make([]term, v.longest+1),
	}
}

// size is the arena's bytes, roughly.
func (a *arena) size() int {
	const entryBytes = 48
	return len(a.nodes)*int(unsafe.Sizeof(node{})) + len(a.edges)*int(unsafe.Sizeof(edge{})) + a.maskBytes +
		4*(len(a.slots)+len(a.rowOf)+len(a.rows)+len(a.ids)) + entryBytes*(len(a.unions)+len(a.spelled)+len(a.spellings)+len(a.masks))
}

func (a *arena) fillRow(t term, bytes *byteSet, to term) {
	row := a.rows[a.rowOf[t]:][:rowLength]
	for i, word := range bytes {
		for ; word != 0; word &= word - 1 {
			row[64*i+bits.TrailingZeros64(word)] = to
		}
	}
}

// rule is the term of one of the program's rules. Choices are referred to by number, since every cycle has one.
func (a *arena) rule(index int32) term {
	switch r := &a.program.rules[index]; {
	case !r.possible:
		return nothing
	case r.Kind == rules.ChoiceKind:
		return a.intern(shape{kind: ruleKind, index: index}, r.nullable)
	}
	return a.body(index)
}

func (a *arena) body(index int32) term {
	if a.bodies[index] == nothing {
		a.bodies[index] = a.lower(index)
	}
	return a.bodies[index]
}

func (a *arena) lower(index int32) (t term) {
	switch r := &a.program.rules[index]; r.Kind {
	case rules.ChoiceKind:
		for _, part := range r.parts {
			t = a.union(a.rule(part), t)
		}
	case rules.SequenceKind:
		t = empty
		for _, part := range slices.Backward(r.parts) {
			t = a.sequence(a.rule(part), t)
		}
	case rules.RepeatKind:
		t = a.repeat(a.rule(r.parts[0]), r.Least, r.Most)
	case rules.LiteralKind:
		t = a.literal(encode(r.Text), empty)
	case rules.StringsKind:
		t = a.strings(index, 0, r.Least, r.Most)
	case rules.UnspacedKind:
		t = a.intern(shape{kind: unspacedKind, first: a.rule(r.parts[0])}, r.nullable)
	}
	return t
}

// adopt copies a term from an older arena of the same grammar.
func (a *arena) adopt(from *arena, t term, copies map[term]term) term {
	if copied, known := copies[t]; known {
		return copied
	}
	n := from.nodes[t]
	switch n.kind {
	case constantKind:
		return t
	case sequenceKind:
		copies[t] = a.sequence(a.adopt(from, n.first, copies), a.adopt(from, n.rest, copies))
	case choiceKind:
		others := a.adopt(from, n.rest, copies)
		copies[t] = a.union(a.adopt(from, n.first, copies), others)
	default:
		n.first = a.adopt(from, n.first, copies)
		copies[t] = a.intern(n.shape, n.nullable)
	}
	return copies[t]
}
