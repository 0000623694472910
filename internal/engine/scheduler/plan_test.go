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

// trace runs up to that many steps, and describes each as "name:position+rows".
func trace(s *Scheduler, steps int) string {
	var plan Plan
	var lines []string
	for len(lines) < steps && s.Plan(&plan) {
		var parts []string
		for i, segment := range plan.Segments {
			parts = append(parts, fmt.Sprintf("%c:%d+%d", plan.Sequences[i].Tokens[0], segment.Position, segment.Rows))
		}
		lines = append(lines, strings.Join(parts, " "))
		s.Commit(&plan, make([]device.Token, len(plan.SampleRows)))
	}
	return strings.Join(lines, " | ")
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
		s := New(Limits{Sequences: 4, Rows: 8, ChunkedPrefill: chunked}, kvcache.NewPool(100, 4, true))
		s.Add(named('a', 2, 4))
		trace(s, 1)
		s.Add(named('b', 20, 1))
		expectTrace(t, s, want)
	}
}

func TestPromptsThatArriveTogetherShareTheirPrefix(t *testing.T) {
	s := New(Limits{Sequences: 4, Rows: 8, ChunkedPrefill: true}, kvcache.NewPool(100, 4, true))
	second := named('a', 17, 1)
	s.Add(named('a', 20, 1))
	s.Add(second)
	expectTrace(t, s, "a:0+8 | a:8+8 | a:16+1 a:16+4")
	if second.CachedTokens != 16 {
		t.Errorf("%d tokens cached, want 16", second.CachedTokens)
	}
}

func TestTheYoungestIsPreemptedAndReplayed(t *testing.T) {
	s := New(Limits{Sequences: 4, Rows: 16, ChunkedPrefill: true}, kvcache.NewPool(5, 2, false))
	s.Add(named('a', 2, 5))
	s.Add(named('b', 2, 5))
	expectTrace(t, s, "a:0+2 b:0+2 | a:2+1 b:2+1 | a:3+1 b:3+1 | a:4+1 | a:5+1 | b:0+5 | b:5+1")
	if s.Preemptions() != 1 {
		t.Errorf("%d preemptions, want 1", s.Preemptions())
	}
}

func TestWaitingForKVStopsNobodyElse(t *testing.T) {
	s := New(Limits{Sequences: 4, Rows: 8, ChunkedPrefill: true}, kvcache.NewPool(100, 4, true))
	remote := named('a', 10, 2)
	remote.Remote = true
	s.Add(remote)
	s.Add(named('b', 3, 2))
	expectTrace(t, s, "b:0+3 | b:3+1")
	s.Received(remote, &device.Token{})
	expectTrace(t, s, "a:10+1")
}
