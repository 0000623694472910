package kvcache

import (
	"slices"
	"testing"
	"time"

	"baton/internal/blockhash"
)

// fill caches tokens and returns how many were there already, in full blocks.
func fill(t *testing.T, p *Pool, tokens ...int32) int {
	t.Helper()
	var table Table
	cached, ok := p.Open(&table, tokens, len(tokens), 0)
	if !ok {
		t.Fatalf("no room for %v", tokens)
	}
	p.Advance(&table, tokens)
	p.Release(&table, tokens)
	return cached
}

func TestOnlyWholeBlocksWithTheSamePastAreReused(t *testing.T) {
	for _, c := range []struct {
		tokens []int32
		want   int
	}{
		{[]int32{1, 2, 3, 4, 5}, 4},
		{[]int32{1, 2, 3}, 2},
		{[]int32{1, 2, 3, 9}, 2},
		{[]int32{9, 2, 3, 4}, 0},
		{[]int32{3, 4}, 0},
	} {
		p := NewPool(Options{Blocks: 10, TokensPerBlock: 2, Reuse: true})
		fill(t, p, 1, 2, 3, 4, 5)
		if got := fill(t, p, c.tokens...); got != c.want {
			t.Errorf("%v: %d tokens cached, want %d", c.tokens, got, c.want)
		}
	}
}

func TestWithoutReuseMemoryIsTouchedOnce(t *testing.T) {
	p := NewPool(Options{Blocks: 1000, TokensPerBlock: 2, Reuse: false})
	for range 10 {
		if cached := fill(t, p, 1, 2, 3, 4); cached != 0 {
			t.Fatalf("%d tokens cached", cached)
		}
	}
	if len(p.blocks) != 2 {
		t.Errorf("%d blocks touched, want 2", len(p.blocks))
	}
}

func TestEvictionTakesTheTailOfTheLeastRecentlyUsed(t *testing.T) {
	p := NewPool(Options{Blocks: 4, TokensPerBlock: 2, Reuse: true})
	fill(t, p, 1, 2, 3, 4)
	fill(t, p, 5, 6, 7, 8)
	fill(t, p, 1, 2, 3, 4)
	fill(t, p, 9, 9)
	if first, second := fill(t, p, 1, 2, 3, 4), fill(t, p, 5, 6, 7, 8); first != 4 || second != 2 {
		t.Errorf("%d and %d tokens survived, want 4 and 2", first, second)
	}
}

func TestSharedBlocksAreCountedOnceAndARefusalChangesNothing(t *testing.T) {
	p := NewPool(Options{Blocks: 4, TokensPerBlock: 2, Reuse: true})
	prefix := []int32{1, 2, 3, 4}
	fill(t, p, prefix...)
	var a, b, c Table
	p.Open(&a, prefix, 5, 0)
	if _, ok := p.Open(&b, prefix, 5, 1); ok {
		t.Error("the spare block was given away")
	}
	if cached, ok := p.Open(&b, prefix, 5, 0); !ok || cached != 4 || !slices.Equal(a.Blocks[:2], b.Blocks[:2]) {
		t.Fatalf("tables %v and %v share no prefix", a.Blocks, b.Blocks)
	}
	if _, ok := p.Open(&c, prefix, 5, 0); ok || len(c.Blocks) != 0 || p.Grow(&a, 7) || p.Pinned() != 4 {
		t.Errorf("a full pool gave out more: %v %v, %d pinned", a.Blocks, c.Blocks, p.Pinned())
	}
	p.Release(&a, prefix)
	if p.Pinned() != 3 {
		t.Errorf("%d blocks pinned, want 3", p.Pinned())
	}
}

func TestLeasesEndInOrder(t *testing.T) {
	start := time.Unix(0, 0)
	l := NewLeases[string, int](10 * time.Second)
	for i, key := range []string{"a", "b", "c"} {
		l.Add(key, i, start.Add(time.Duration(i)*time.Second))
	}
	if l.Add("c", 9, start) {
		t.Error("a key was leased twice")
	}
	l.Take("a")
	if _, ok := l.TakeExpired(start.Add(10 * time.Second)); ok {
		t.Error("b ended early")
	}
	if value, ok := l.TakeExpired(start.Add(11 * time.Second)); !ok || value != 1 {
		t.Errorf("got %d, %v; want b", value, ok)
	}
	if end, _ := l.NextEnd(); l.Len() != 1 || !end.Equal(start.Add(12*time.Second)) {
		t.Errorf("%d leases left, the next ending at %v", l.Len(), end)
	}
}

func TestTheStartOfABlockIsReusedByCopy(t *testing.T) {
	for _, c := range []struct {
		prefix            []int32
		pinned, copyInUse bool
		want              int
	}{
		{[]int32{1, 2, 3, 9}, false, false, 3},
		{[]int32{1, 2, 3, 4, 5, 6, 9}, false, false, 6}, // from the tail
		{[]int32{1, 2, 3, 4, 9}, false, false, 4},
		{[]int32{1, 2, 7, 7, 9}, false, false, 4},
		{[]int32{1, 2, 3}, true, false, 2},
		{[]int32{1, 2, 3}, true, true, 3},
	} {
		p := NewPool(Options{Blocks: 10, TokensPerBlock: 4, Reuse: true, PartialReuse: true, CopyInUse: c.copyInUse})
		fill(t, p, 1, 2, 3, 4, 5, 6)
		fill(t, p, 1, 2, 7, 7)
		if c.pinned {
			p.Open(&Table{}, []int32{1, 2, 3, 4}, 4, 0)
		}
		var table Table
		cached, _ := p.Open(&table, c.prefix, len(c.prefix), 0)
		if held, tail := p.Skip(&table, c.prefix, cached); held != c.want || tail.Tokens != c.want%4 {
			t.Errorf("%+v: %d tokens held after copying %+v", c, held, tail)
		}
	}
}

func TestSaltsAndPrivateTablesShareNothing(t *testing.T) {
	p := NewPool(Options{Blocks: 20, TokensPerBlock: 2, Reuse: true, PartialReuse: true})
	tokens := []int32{1, 2, 3}
	for _, c := range []struct {
		table Table
		want  int
	}{{Table{Private: true}, 0}, {Table{}, 0}, {Table{Salt: "a"}, 0}, {Table{Salt: "b"}, 0}, {Table{Salt: "a"}, 3}, {Table{}, 3}, {Table{Private: true}, 0}} {
		cached, _ := p.Open(&c.table, tokens, 4, 0)
		if held, _ := p.Skip(&c.table, tokens, cached); held != c.want {
			t.Errorf("%+v: %d tokens cached", c, held)
		}
		p.Advance(&c.table, tokens)
		p.Release(&c.table, tokens)
	}
}

func TestEventsUseTheRoutersHashesAndShowGaps(t *testing.T) {
	p := NewPool(Options{Blocks: 2, TokensPerBlock: 2, Reuse: true, Events: 3})
	fill(t, p, 1, 2, 3, 4)
	hashes := blockhash.Prompt([]int32{1, 2, 3, 4, 5}, 2, "")
	events, complete := p.Journal().Since(0)
	if !complete || len(events) != 2 || events[0].Kind != Created || !slices.Equal(events[1].Hashes, hashes) || !slices.Equal(events[1].Tokens, []int32{1, 2, 3, 4}) {
		t.Fatalf("got %+v, want %v stored", events, hashes)
	}
	fill(t, p, 1, 2, 7, 8)
	events, complete = p.Journal().Since(2)
	if !complete || len(events) != 2 || events[0].Kind != Removed || !slices.Equal(events[0].Hashes, hashes[1:]) || events[1].Parent != hashes[0] {
		t.Errorf("got %+v", events)
	}
	for id, want := range map[int64]bool{0: false, 1: true, 4: true, 5: false} {
		if _, complete := p.Journal().Since(id); complete != want {
			t.Errorf("from event %d, complete is %v", id, complete)
		}
	}
}
