package grammar

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
)

// expectSplitsAgree wants each token to be allowed just where its bytes are, one by one. That
// holds the shortcuts for plain text, and the walk over the vocabulary, to the simplest masks.
func expectSplitsAgree(tb testing.TB, g *Grammar, past []int32) {
	tb.Helper()
	r := newReader(g)
	r.Allow(r.mask, past)
	mask := slices.Clone(r.mask)
	for id := int32(endToken + len(smallSpecials)); int(id) < len(entries); id++ {
		text := entries[id].Bytes
		if _, fits := r.extend(past, spell(text)); r.Prepare(past) == nil && has(mask, id) != (fits && text != "") {
			tb.Errorf("after %q, the mask has %q: %v", textOf(past), text, has(mask, id))
		}
	}
}

func everyExpr() (all []*Expr) {
	for _, l := range slices.Concat(composed[:2], patterns, grammars, structuralTags) {
		all = append(all, l.expr)
	}
	for _, c := range schemaCases {
		all = append(all, jsonOf(c[0]))
	}
	return append(all, regexOf(`.{3,30}`), regexOf(`.{0,2}a.*`), ebnfOf(`root ::= [^"]{0,3} [a-c]{2}`),
		jsonOf(`{"type":"string","pattern":"abc$","maxLength":6}`), jsonOf(`{"type":"string","pattern":"^.{0,4}$","minLength":3}`),
		jsonOf(`{"type":"string","minLength":5,"maxLength":27}`))
}

func TestATokenIsAllowedWhereItsBytesAre(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	for _, e := range everyExpr() {
		g := compile(t, e)
		ids, _ := newReader(g).wander(t, random, 20)
		for length := range len(ids) + 1 {
			expectSplitsAgree(t, g, ids[:length])
		}
	}
}

// Masks follow from the ids alone: whatever a matcher was shown before, and whoever else uses the grammar.
func TestMatchersJumpAheadAndRollBack(t *testing.T) {
	g := compile(t, jsonOf(`{"type":"array","minItems":9}`))
	var readers sync.WaitGroup
	for seed := range uint64(4) {
		readers.Go(func() {
			random, used := rand.New(rand.NewPCG(seed, 0)), newReader(g)
			for range 30 {
				ids, _ := newReader(g).wander(t, random, 40)
				for range 3 {
					past, fresh := ids[:random.IntN(len(ids)+1)], newReader(g)
					used.Allow(used.mask, past)
					if fresh.Allow(fresh.mask, past); !slices.Equal(used.mask, fresh.mask) {
						t.Errorf("after %q the masks differ", textOf(past))
					}
				}
			}
		})
	}
	readers.Wait()
}

func TestAPreparedMaskAllocatesNothing(t *testing.T) {
	r, past := newReader(compile(t, jsonOf(`{"type":"object"}`))), spell(`{"a":["b`)
	if err := r.Prepare(past); err != nil {
		t.Fatal(err)
	}
	if allocations := testing.AllocsPerRun(10, func() { r.Allow(r.mask, past) }); allocations != 0 {
		t.Errorf("%g allocations", allocations)
	}
}

func TestALongOutputKeepsMemoryBounded(t *testing.T) {
	if testing.Short() {
		t.Skip("fills an arena")
	}
	const length = 150_000
	g := compile(t, jsonOf(fmt.Sprintf(`{"type":"array","items":{"type":"string","maxLength":%d}}`, length)))
	r, past := newReader(g), spell(`["`+strings.Repeat("a", length))
	if r.allows(past, 'a') || !r.allows(past, '"') || !r.allows(past[:length], 'a') {
		t.Error("the count is lost")
	}
	if g.Size() > 20<<20 {
		t.Errorf("the grammar takes %d bytes", g.Size())
	}
}

func TestATokenThatDoesNotFitIsAnErrorUntilItIsTakenBack(t *testing.T) {
	r := newReader(compile(t, regexOf("ab+")))
	r.Allow(r.mask, spell("abc"))
	if err := r.Prepare(spell("abc")); err == nil || !strings.Contains(err.Error(), "token 2") || !slices.Equal(listed(r.mask), []int32{endToken}) {
		t.Errorf("got %v, and the mask %v", err, listed(r.mask))
	}
	if !r.allows(spell("abb"), 'b') || r.Prepare(spell("abb")) != nil {
		t.Error("the error stays")
	}
}

func TestACharacterThatNoTokenSpellsIsRefused(t *testing.T) {
	lacking := smallEntries()
	lacking[4].Bytes = ""
	compiler := NewCompiler(lacking, smallEnds)
	for _, e := range []*Expr{Literal("a\x04"), regexOf(`a\x04`)} {
		if _, err := compiler.Compile(t.Context(), "whole", e); err == nil || !strings.Contains(err.Error(), "U+0004") {
			t.Errorf("%q: got %v", e.text, err)
		}
	}
	if _, err := compiler.Compile(t.Context(), "whole", jsonOf(`{"const":"\u0004"}`)); err != nil {
		t.Errorf("JSON can escape it, but got %v", err)
	}
}

func TestTheCacheKeepsTheLatestGrammars(t *testing.T) {
	compiler := NewCompiler(smallEntries(), smallEnds)
	get := func(i int) *Grammar {
		g, err := compiler.Compile(t.Context(), "whole", Literal(fmt.Sprint(i)))
		if err != nil {
			t.Fatal(err)
		}
		return g
	}
	used, unused := get(0), get(1)
	for i := 2; i <= cachedGrammars; i++ {
		if get(i); get(0) != used {
			t.Fatalf("a grammar in use was compiled again after %d others", i)
		}
	}
	if get(1) == unused || len(compiler.entries) != cachedGrammars {
		t.Errorf("the oldest is still there, among %d", len(compiler.entries))
	}
}
