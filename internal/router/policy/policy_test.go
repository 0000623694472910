package policy

import (
	"math"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// named gives candidates the addresses a, b, c and so on.
func named(candidates ...Candidate) []Candidate {
	for i := range candidates {
		candidates[i].Address, candidates[i].Position = string(rune('a'+i)), i
	}
	return candidates
}

func idle(workers int) []Candidate { return named(make([]Candidate, workers)...) }

func without(candidates []Candidate, address string) []Candidate {
	return slices.DeleteFunc(slices.Clone(candidates), func(c Candidate) bool { return c.Address == address })
}

// expectPicks puts the same question once for each letter of want.
func expectPicks(t *testing.T, p Policy, r Request, candidates []Candidate, want string) {
	t.Helper()
	var got strings.Builder
	for range want {
		got.WriteString(candidates[p.Choose(&r, candidates)].Address)
	}
	if got.String() != want {
		t.Errorf("picked %s, want %s", got.String(), want)
	}
}

func TestTiesRotate(t *testing.T) {
	for _, p := range []Policy{
		&RoundRobin{}, &LoadBalancing{}, &LoadBalancing{UseTokens: true}, &CacheShare{MaxBatchSize: 64},
		&CacheBlocks{MaxBatchSize: 64, LoadCap: math.Inf(1)}, &Conversation{MaxSessions: 9}, &LeastWork{}, &LeastWork{Fetches: true},
	} {
		r := Request{PromptTokens: 1} // nothing to reuse, and so nothing to divide by
		expectPicks(t, p, r, idle(3), "abcabc")
		expectPicks(t, p, r, without(idle(3), "b"), "acac")
		expectPicks(t, p, r, idle(1), "aa")
	}
}

func TestLoadBalancing(t *testing.T) {
	workers := named(Candidate{Requests: 1, Size: 900}, Candidate{Requests: 3, Size: 30}, Candidate{Requests: 1, Size: 40})
	expectPicks(t, &LoadBalancing{}, Request{}, workers, "acac")
	expectPicks(t, &LoadBalancing{UseTokens: true}, Request{}, workers, "bb")
}

func TestCacheShareTradesPromptForBatch(t *testing.T) {
	for requests, want := range map[int]string{7: "bb", 8: "ab", 9: "aa"} {
		workers := named(Candidate{}, Candidate{CachedTokens: 64, Requests: requests})
		expectPicks(t, &CacheShare{MaxBatchSize: 16}, Request{PromptTokens: 129}, workers, want)
	}
	expectPicks(t, &CacheShare{MaxBatchSize: 16, UseTokens: true}, Request{}, named(Candidate{Size: 2}, Candidate{Size: 1}), "bb")
}

func TestCacheBlocks(t *testing.T) {
	policy := func() Policy { return &CacheBlocks{MaxBatchSize: 20, LoadWeight: 0.5, LoadCap: 0.5} }
	for _, c := range []struct {
		a, b Candidate
		want string
	}{
		{Candidate{}, Candidate{CachedBlocks: 2, Requests: 3}, "bb"},
		{Candidate{}, Candidate{CachedBlocks: 2, Requests: 4}, "ab"},
		{Candidate{}, Candidate{CachedBlocks: 2, Requests: 5}, "aa"},
		{Candidate{}, Candidate{CachedBlocks: 99, Requests: 10}, "aa"},             // at the cap
		{Candidate{Requests: 10}, Candidate{CachedBlocks: 99, Requests: 11}, "bb"}, // all are
	} {
		expectPicks(t, policy(), Request{}, named(c.a, c.b), c.want)
	}

	p, chat := policy(), Request{Opening: 7}
	expectPicks(t, p, chat, idle(2), "aa")
	expectPicks(t, p, chat, named(Candidate{Requests: 9}, Candidate{CachedBlocks: 5}), "a")
	expectPicks(t, p, chat, named(Candidate{Requests: 10}, Candidate{}), "b")
	expectPicks(t, p, chat, idle(2), "bb")
	for opening := range uint64(maxOpenings) {
		p.Choose(&Request{Opening: 8 + opening}, idle(2))
	}
	expectPicks(t, p, chat, named(Candidate{CachedBlocks: 1}, Candidate{}), "a")
}

func said(text string) Request { return Request{Trail: NewTrail([]rune(text+"."), 4, "")} }

func TestConversation(t *testing.T) {
	p := &Conversation{MatchThreshold: 0.75, MaxSessions: 100}
	aIsBusy, bIsBusy := named(Candidate{Size: 9}, Candidate{}), named(Candidate{}, Candidate{Size: 9})
	expectPicks(t, p, Request{Conversation: "one"}, bIsBusy, "a")
	expectPicks(t, p, Request{Conversation: "one"}, aIsBusy, "aa")
	expectPicks(t, p, Request{Conversation: "one"}, without(aIsBusy, "a"), "b")
	expectPicks(t, p, Request{Conversation: "one"}, bIsBusy, "b")

	expectPicks(t, p, said("aaaabbbbcccc"), bIsBusy, "a")
	expectPicks(t, p, said("aaaabbbbccccddd"), aIsBusy, "a")  // 12 of 15
	expectPicks(t, p, said("aaaabbbbcccceeee"), aIsBusy, "b") // 12 of 16 is not above the threshold
	expectPicks(t, p, said("aaaabbbbccccddd"), aIsBusy, "a")  // the longest match wins

	stranger := said("aaaabbbbccccddd")
	stranger.Conversation = "two"
	expectPicks(t, p, stranger, aIsBusy, "b")
	expectPicks(t, p, Request{Trail: NewTrail([]rune("aaaabbbbccccddd."), 4, "salt")}, bIsBusy, "a")
}

func TestConversationsAreBounded(t *testing.T) {
	p := &Conversation{MatchThreshold: 0.75, MaxSessions: 3}
	for i := range 100 {
		expectPicks(t, p, Request{Conversation: "kept"}, idle(2), "a")
		r := said(strconv.Itoa(1000 + i))
		p.Choose(&r, idle(2))
	}
	if p.sessions.len() != 3 || len(p.byHash) != 2 || p.blocks != 2 {
		t.Errorf("%d sessions with %d hashes, counted as %d", p.sessions.len(), len(p.byHash), p.blocks)
	}

	p = &Conversation{MaxSessions: 100}
	huge := NewTrail(make([]int32, maxTrailBlocks), 1, "")
	for i := range 20 {
		p.Choose(&Request{Conversation: strconv.Itoa(i), Trail: huge}, idle(2))
	}
	if p.blocks > maxTrailBlocks || p.sessions.len() != 16 {
		t.Errorf("%d sessions with %d hashes", p.sessions.len(), p.blocks)
	}
}

func TestLeastWorkWeighsQueueAgainstCache(t *testing.T) {
	cold := Candidate{MissingTokens: 1100}
	warm := func(queued int) Candidate { return Candidate{MissingTokens: 100, QueuedTokens: queued} }
	expectPicks(t, &LeastWork{}, Request{PromptTokens: 1100}, named(cold, warm(15999)), "b")
	expectPicks(t, &LeastWork{}, Request{PromptTokens: 1100}, named(cold, warm(16001)), "a")
	expectPicks(t, &LeastWork{Fetches: true}, Request{PromptTokens: 1100}, named(cold, warm(999)), "b")
	expectPicks(t, &LeastWork{Fetches: true}, Request{PromptTokens: 1100}, named(cold, warm(1001)), "a")
}

func TestLeastWorkCopiesAPopularPrefix(t *testing.T) {
	p := &LeastWork{}
	r := Request{PromptTokens: 1100, Blocks: NewBlocks(make([]int32, 1001), 100, "")}
	workers := named(Candidate{MissingTokens: 100, QueuedTokens: 2000}, Candidate{MissingTokens: 1100})
	expectPicks(t, p, r, workers, "aaaab")
}

// Requests come one at a time, so no queue ever pushes one away from the first worker.
func TestLeastWorkSpreadsAPrefixThatAllShare(t *testing.T) {
	const shared, own, requests = 500, 500, 1000
	for _, p := range []*LeastWork{{}, {Fetches: true}} {
		workers, served := idle(4), make([]int, 4)
		for range requests {
			for i := range workers {
				workers[i].MissingTokens = own + shared*(1-min(served[i], 1))
			}
			served[p.Choose(&Request{}, workers)]++
		}
		if slices.Max(served) > requests/4*11/10 {
			t.Errorf("served %v", served)
		}
	}
}

func TestLeastWorkDoesNotFloodAWorkerThatWasAway(t *testing.T) {
	p, workers := &LeastWork{}, named(Candidate{MissingTokens: 100}, Candidate{MissingTokens: 100}, Candidate{MissingTokens: 100})
	expectPicks(t, p, Request{}, without(workers, "c"), strings.Repeat("ab", 50))
	expectPicks(t, p, Request{}, workers, "cabcab")
}
