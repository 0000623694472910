package kvcache

import (
	"slices"
	"testing"
	"time"
)

// fill caches tokens in a pool of 2-token blocks, and returns how many were there already.
func fill(t *testing.T, p *Pool, tokens ...int32) int {
	t.Helper()
	var table Table
	cached, ok := p.Open(&table, tokens, len(tokens), 0)
	if !ok {
		t.Fatalf("no room for %v", tokens)
	}
	p.Publish(&table, tokens)
	p.Release(&table)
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
		p := NewPool(10, 2, true)
		fill(t, p, 1, 2, 3, 4, 5)
		if got := fill(t, p, c.tokens...); got != c.want {
			t.Errorf("%v: %d tokens cached, want %d", c.tokens, got, c.want)
		}
	}
}

func TestWithoutReuseMemoryIsTouchedOnce(t *testing.T) {
	p := NewPool(1000, 2, false)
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
	p := NewPool(4, 2, true)
	fill(t, p, 1, 2, 3, 4)
	fill(t, p, 5, 6, 7, 8)
	fill(t, p, 1, 2, 3, 4)
	fill(t, p, 9, 9)
	if first, second := fill(t, p, 1, 2, 3, 4), fill(t, p, 5, 6, 7, 8); first != 4 || second != 2 {
		t.Errorf("%d and %d tokens survived, want 4 and 2", first, second)
	}
}

func TestSharedBlocksAreCountedOnceAndARefusalChangesNothing(t *testing.T) {
	p := NewPool(4, 2, true)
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
	p.Release(&a)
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
