package scheduler

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"baton/internal/device"
	"baton/internal/kvcache"
)

// named is a sequence whose prompt repeats a letter.
func named(letter rune, prompt, output int) *Sequence {
	return &Sequence{Tokens: slices.Repeat([]int32{letter}, prompt), MaxLength: prompt + output}
}

func pool(blocks, tokensPerBlock int, reuse bool) *kvcache.Pool {
	return kvcache.NewPool(kvcache.Options{Blocks: blocks, TokensPerBlock: tokensPerBlock, Reuse: reuse})
}

// trace runs up to that many steps, with as many in flight as the policy allows,
// and describes each as "name:position+rows".
func trace(s *Scheduler, steps int) string {
	var flying []*Plan
	var lines []string
	for {
		if plan := new(Plan); len(lines) < steps && len(flying) < s.policy.Depth && s.Plan(plan) {
			var parts []string
			for i, segment := range plan.Segments {
				parts = append(parts, fmt.Sprintf("%c:%d+%d", plan.Sequences[i].Tokens[0], segment.Position, segment.Rows))
			}
			lines, flying = append(lines, strings.Join(parts, " ")), append(flying, plan)
			continue
		}
		if len(flying) == 0 {
			return strings.Join(lines, " | ")
		}
		s.Commit(flying[0], make([]device.Token, len(flying[0].Sampling)))
		flying = flying[1:]
	}
}

func expectTrace(t *testing.T, s *Scheduler, want string) {
	t.Helper()
	if got := trace(s, 100); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestOnlyChunkedPrefillLetsStreamsDecodeDuringALongPrompt(t *testing.T) {
	for chunked, want := range map[bool]string{
		true:  "a:2+1 b:0+7 | a:3+1 b:7+7 | a:4+1 b:14+6",
		false: "a:2+1 b:0+7 | b:7+8 | b:15+5 | a:3+1 | a:4+1",
	} {
		s := New(Policy{Sequences: 4, Rows: 8, ChunkedPrefill: chunked}, pool(100, 4, true))
		s.Add(named('a', 2, 4))
		trace(s, 1)
		s.Add(named('b', 20, 1))
		expectTrace(t, s, want)
	}
}

func TestPromptsThatArriveTogetherShareTheirPrefix(t *testing.T) {
	s := New(Policy{Sequences: 4, Rows: 8, ChunkedPrefill: true}, pool(100, 4, true))
	second := named('a', 17, 1)
	s.Add(named('a', 20, 1))
	s.Add(second)
	expectTrace(t, s, "a:0+8 | a:8+8 | a:16+1 a:16+4")
	if second.CachedTokens != 16 {
		t.Errorf("%d tokens cached, want 16", second.CachedTokens)
	}
}

func TestTheYoungestIsPreemptedAndReplayed(t *testing.T) {
	s := New(Policy{Sequences: 4, Rows: 16, ChunkedPrefill: true}, pool(5, 2, false))
	s.Add(named('a', 2, 5))
	s.Add(named('b', 2, 5))
	expectTrace(t, s, "a:0+2 b:0+2 | a:2+1 b:2+1 | a:3+1 b:3+1 | a:4+1 | a:5+1 | b:0+5 | b:5+1")
	if s.Preemptions() != 1 {
		t.Errorf("%d preemptions, want 1", s.Preemptions())
	}
}

func TestWaitingForKVStopsNobodyElse(t *testing.T) {
	s := New(Policy{Sequences: 4, Rows: 8, ChunkedPrefill: true}, pool(100, 4, true))
	remote := named('a', 10, 2)
	remote.Remote = true
	s.Add(remote)
	s.Add(named('b', 3, 2))
	expectTrace(t, s, "b:0+3 | b:3+1")
	s.Received(remote, 0, []device.Token{{}}, nil)
	expectTrace(t, s, "a:10+1")
}

func TestCapacityPoliciesDecideWhenALatecomerStarts(t *testing.T) {
	for _, c := range []struct {
		capacity Capacity
		blocks   int
		want     string
	}{
		{MaxUtilization, 5, "a:2+1 b:0+2 | a:3+1 b:2+1 | a:4+1 b:3+1 | a:5+1 | b:0+5 | b:5+1"},
		{NoEvict, 5, "a:2+1 | a:3+1 | a:4+1 | a:5+1 | b:0+2 | b:2+1 | b:3+1 | b:4+1 | b:5+1"},
		{NoEvict, 6, "a:2+1 b:0+2 | a:3+1 b:2+1 | a:4+1 b:3+1 | a:5+1 b:4+1 | b:5+1"},
		{StaticBatch, 6, "a:2+1 | a:3+1 | a:4+1 | a:5+1 | b:0+2 | b:2+1 | b:3+1 | b:4+1 | b:5+1"},
	} {
		s := New(Policy{Sequences: 4, Rows: 16, ChunkedPrefill: true, Capacity: c.capacity}, pool(c.blocks, 2, false))
		s.Add(named('a', 2, 5))
		trace(s, 1)
		s.Add(named('b', 2, 5))
		expectTrace(t, s, c.want)
	}
}

func TestEqualProgressSharesEachStep(t *testing.T) {
	s := New(Policy{Sequences: 4, Rows: 10, ChunkedPrefill: true, EqualProgress: true}, pool(100, 4, false))
	s.Add(named('a', 14, 1))
	s.Add(named('b', 2, 1))
	s.Add(named('c', 9, 1))
	expectTrace(t, s, "a:0+4 b:0+2 c:0+4 | a:4+5 c:4+5 | a:9+5")
}

func TestEqualProgressUsesRowsThatAreFewerThanThePrompts(t *testing.T) {
	s := New(Policy{Sequences: 3, Rows: 3, ChunkedPrefill: true, EqualProgress: true}, pool(100, 4, false))
	for _, name := range "abc" {
		s.Add(named(name, 9, 1))
	}
	s.admit()
	p := &Plan{Tokens: make([]int32, 1)} // as a draft's row
	if s.planPrompts(p); len(p.Tokens) != 3 {
		t.Errorf("the plan has %d rows of 3", len(p.Tokens))
	}
}

func TestPrioritiesOrderTheQueueOnlyIfAskedFor(t *testing.T) {
	for priorities, want := range map[bool]string{true: "a:0+2 | c:0+2 | d:0+2 | b:0+2", false: "a:0+2 | b:0+2 | c:0+2 | d:0+2"} {
		s := New(Policy{Sequences: 1, Rows: 10, Priorities: priorities}, pool(100, 4, false))
		for i, priority := range []float64{0, 0, 1, 1} {
			seq := named('a'+rune(i), 2, 1)
			seq.Priority = priority
			s.Add(seq)
		}
		expectTrace(t, s, want)
	}
}

func TestChoicesReadTheirPromptOnceAndShareItsBlocks(t *testing.T) {
	blocks := pool(100, 4, false)
	s := New(Policy{Sequences: 4, Rows: 16}, blocks)
	lead := named('a', 9, 3)
	lead.Forks = []*Sequence{{MaxLength: lead.MaxLength}, {MaxLength: lead.MaxLength}}
	s.Add(lead)
	if first := trace(s, 1); first != "a:0+9" || blocks.Pinned() != 2+3 {
		t.Errorf("after %s, %d blocks are pinned", first, blocks.Pinned())
	}
	expectTrace(t, s, "a:9+1 a:9+1 a:9+1 | a:10+1 a:10+1 a:10+1")
}

func TestAWideRequestDoesNotStopTheQueue(t *testing.T) {
	s := New(Policy{Sequences: 3, Rows: 16, ChunkedPrefill: true}, pool(100, 4, true))
	wide := named('b', 2, 1)
	for range 8 {
		wide.Forks = append(wide.Forks, &Sequence{MaxLength: wide.MaxLength})
	}
	for _, seq := range []*Sequence{named('a', 2, 2), wide, named('c', 2, 1)} {
		s.Add(seq)
	}
	expectTrace(t, s, "a:0+2 b:0+2 c:0+2 | a:2+1")
}

func TestStreamsAreSharedAmongThePlansInFlight(t *testing.T) {
	s := New(Policy{Sequences: 4, Rows: 8, ChunkedPrefill: true, Depth: 2}, pool(100, 4, false))
	for _, letter := range "abcd" {
		s.Add(named(letter, 2, 3))
	}
	expectTrace(t, s, "a:0+2 b:0+2 c:0+2 d:0+2 | a:2+1 b:2+1 | c:2+1 d:2+1 | a:3+1 b:3+1 | c:3+1 d:3+1")
}

func TestChunksFollowEachOtherAndACancelledPromptKeepsItsBlocksUntilTheLast(t *testing.T) {
	blocks := pool(100, 4, false)
	s, long := New(Policy{Sequences: 4, Rows: 8, ChunkedPrefill: true, Depth: 3}, blocks), named('a', 30, 1)
	s.Add(long)
	var first, second, third Plan
	if !s.Plan(&first) || !s.Plan(&second) || second.Segments[0].Position != 8 {
		t.Fatalf("the second plan has %+v", second.Segments)
	}
	s.Cancel(long)
	s.Commit(&first, nil)
	if s.Plan(&third) || blocks.Pinned() == 0 {
		t.Errorf("%d rows were planned, and %d blocks are pinned under a running plan", len(third.Tokens), blocks.Pinned())
	}
	if s.Commit(&second, nil); blocks.Pinned() != 0 {
		t.Errorf("%d blocks stay pinned", blocks.Pinned())
	}
}

// The parent's last block is the source of its fork's copy. It is free when the parent ends, and goes to the remote sequence.
func TestASequenceCancelledWhileACopyDelaysItsRoomIsNeverAnnounced(t *testing.T) {
	blocks := pool(3, 4, false)
	s, parent, remote := New(Policy{Sequences: 4, Rows: 8}, blocks), named('a', 2, 2), named('b', 7, 1)
	parent.EndTokens, parent.Forks, remote.Remote = []int32{0}, []*Sequence{{MaxLength: parent.MaxLength}}, true
	s.Add(parent)
	trace(s, 1)
	s.Events()
	if s.Add(remote); s.Admitted() != 2 || len(s.Events()) != 0 {
		t.Fatal("no copy delays the remote sequence")
	}
	if s.Cancel(remote); blocks.Pinned() != 1 {
		t.Errorf("%d blocks are pinned, want only the fork's", blocks.Pinned())
	}
	expectTrace(t, s, "a:2+1")
	if slices.ContainsFunc(s.Events(), func(e Event) bool { return e.Sequence == remote }) {
		t.Error("there is news of a cancelled sequence")
	}
	if s.Recompute(remote); s.Admitted()+s.Waiting()+blocks.Pinned() != 0 {
		t.Error("the end of its fetch brought it back")
	}
}

func TestPlacementBalancesPoolsAndFollowsPrefixes(t *testing.T) {
	s := New(Policy{Sequences: 8, Rows: 64, ChunkedPrefill: true}, kvcache.NewPools(kvcache.Options{Blocks: 20, TokensPerBlock: 4, Reuse: true}, 2)...)
	place := func(sequences ...*Sequence) (homes []int) {
		for _, seq := range sequences {
			s.Add(seq)
			homes = append(homes, seq.Home)
		}
		trace(s, 100)
		return homes
	}
	if homes := place(named('a', 20, 1), named('b', 9, 1), named('c', 9, 1), named('d', 9, 1)); !slices.Equal(homes, []int{0, 1, 1, 1}) {
		t.Errorf("one long and three short prompts went to %v", homes)
	}
	again := named('c', 12, 1)
	if homes := place(named('b', 12, 1), again); !slices.Equal(homes, []int{1, 1}) || again.CachedTokens != 8 {
		t.Errorf("prompts that pool 1 has seen went to %v, and found %d tokens", homes, again.CachedTokens)
	}
}
