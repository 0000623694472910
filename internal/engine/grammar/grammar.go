// Package grammar says which tokens may come next in a structured output.
//
// An Expr describes the output, from JSON schemas, patterns, EBNF, structural tags and literal
// parts. A Compiler reads it into rules, by way of packages schema, ebnf and automaton, and
// package match runs those. Applying a mask to the logits is left to the device.
package grammar

import (
	"container/list"
	"context"
	"runtime"
	"sync"

	"baton/internal/engine/grammar/match"
	"baton/internal/engine/grammar/rules"
)

type (
	// Grammar is a compiled Expr.
	Grammar = match.Grammar
	// Matcher follows one output through a Grammar.
	Matcher = match.Matcher
	// Entry is one token of a vocabulary.
	Entry = match.Token
	// Error is a fault in an Expr, and so the client's.
	Error = rules.Error
)

// The cache keeps the grammars that were used last, within both of these.
const (
	cachedGrammars = 256
	cachedBytes    = 256 << 20
)

// Compiler compiles for one vocabulary, and keeps the results. It is safe for concurrent use.
type Compiler struct {
	vocabulary *match.Vocabulary
	specials   specials
	ends       [][]rune      // each end token, as a word
	turns      chan struct{} // leaves cores to the model, however many requests bring new grammars

	mu      sync.Mutex
	entries map[digest]*list.Element
	recent  list.List // of *entry, the latest first
}

type entry struct {
	key     digest
	grammar *Grammar
}

// NewCompiler keeps tokens, which are listed by id. ends are the model's end tokens: a grammar
// allows one only where it names it, or where the output is complete.
func NewCompiler(tokens []Entry, ends []int32) *Compiler {
	c := &Compiler{turns: make(chan struct{}, max(1, runtime.GOMAXPROCS(0)/2)), entries: map[digest]*list.Element{}}
	for _, id := range ends {
		if id >= 0 && int(id) < len(tokens) {
			tokens[id].Special, c.ends = true, append(c.ends, []rune{rules.FirstToken + id})
		}
	}
	c.vocabulary, c.specials = match.NewVocabulary(tokens, ends), newSpecials(tokens)
	return c
}

// Compile returns the Grammar of an Expr, or an *Error. A fault that is in no one part is blamed on field.
func (c *Compiler) Compile(ctx context.Context, field string, whole *Expr) (*Grammar, error) {
	key := whole.digest()
	if g := c.find(key); g != nil {
		return g, nil
	}
	select {
	case c.turns <- struct{}{}:
		defer func() { <-c.turns }()
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	if g := c.find(key); g != nil { // requests that come together often bring the same
		return g, nil
	}
	g, err := c.build(field, whole)
	if err == nil {
		c.keep(key, g)
	}
	return g, err
}

func (c *Compiler) find(key digest) *Grammar {
	c.mu.Lock()
	defer c.mu.Unlock()
	found := c.entries[key]
	if found == nil {
		return nil
	}
	c.recent.MoveToFront(found)
	c.evict() // grammars grow as they are used
	return found.Value.(*entry).grammar
}

func (c *Compiler) keep(key digest, g *Grammar) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.entries[key] == nil {
		c.entries[key] = c.recent.PushFront(&entry{key, g})
		c.evict()
	}
}

func (c *Compiler) evict() {
	var bytes int64
	for at := c.recent.Front(); at != nil; at = at.Next() {
		bytes += at.Value.(*entry).grammar.Size()
	}
	for bytes > cachedBytes || c.recent.Len() > cachedGrammars {
		oldest := c.recent.Remove(c.recent.Back()).(*entry)
		bytes -= oldest.grammar.Size()
		if delete(c.entries, oldest.key); c.recent.Len() == 0 {
			return
		}
	}
}
