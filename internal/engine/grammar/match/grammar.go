// Package match runs a compiled grammar over a model's tokens, and makes the masks.
//
// The state of a parse is a term: the set of byte strings that may still come. A byte turns
// it into its derivative. Terms, derivatives and masks are computed when first needed and then
// shared by all requests with that grammar. Reading schemas and patterns is left to other packages.
package match

import (
	"errors"
	"sync"
	"sync/atomic"

	"baton/internal/engine/grammar/automaton"
	"baton/internal/engine/grammar/rules"
)

const (
	// tokenWork is the most steps for one token or one mask, which other requests may be waiting for.
	tokenWork = 1 << 20
	// arenaBytes is how much an arena may grow after compiling.
	arenaBytes = 16 << 20
)

// ErrTooComplex refuses a grammar that has used up its budget.
var ErrTooComplex = errors.New("is too large or too ambiguous to enforce: simplify it")

var errImpossible = errors.New("admits no output at all: look for demands that contradict each other, or a recursion without an end")

// Grammar is a program for one vocabulary, and what has been learned by running it. It is safe for concurrent use.
type Grammar struct {
	size atomic.Int64

	mu    sync.Mutex // guards its Matchers too
	arena *arena
	limit int // of arena.size
}

// New prepares the grammar that starts at root. Its errors continue a sentence about the grammar.
func New(root *rules.Node, v *Vocabulary, budget *automaton.Budget) (*Grammar, error) {
	p := newProgram(root, budget)
	switch {
	case p == nil:
		return nil, ErrTooComplex
	case !p.rules[0].possible:
		return nil, errImpossible
	}
	if err := p.checkSpelling(v); err != nil {
		return nil, err
	}
	a := newArena(p, v)
	a.work = 2 * tokenWork
	for i := len(p.rules) - 1; i >= 0 && a.work >= 0; i-- {
		if p.rules[i].possible {
			a.body(int32(i))
		}
	}
	a.warm()
	if a.work < 0 {
		return nil, ErrTooComplex
	}
	g := &Grammar{arena: a, limit: a.size() + arenaBytes}
	g.noteSize()
	return g, nil
}

// warm makes the first mask. It also meets each rule once, since rules that begin with
// each other can take exponential time, which is better found before there is any output.
func (a *arena) warm() {
	for i := len(a.program.rules) - 1; i >= 0 && a.work >= 0; i-- {
		a.steps(a.rule(int32(i)), `"`)
	}
	a.maskOf(a.rule(0))
}

// Size is the memory that the grammar holds, in bytes. It grows with use, up to a limit.
func (g *Grammar) Size() int64 { return g.size.Load() }

func (g *Grammar) noteSize() { g.size.Store(int64(g.arena.program.bytes + g.arena.size())) }

// current is an arena that is sound and has room, with the work for one token.
func (g *Grammar) current() *arena {
	if a := g.arena; a.work < 0 || a.size() > g.limit {
		g.arena = newArena(a.program, a.vocabulary)
	}
	g.arena.work = tokenWork
	return g.arena
}
