package engine

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"baton/internal/device"
	"baton/internal/testmodel"
	"baton/internal/transfer"
)

// manual is an engine without its loop, which a test steps by hand.
func manual(t *testing.T, s setup) (n node, step func() bool) {
	n = node{Engine: must(newEngine(s.load(t)))(t)}
	t.Cleanup(n.Close)
	return n, n.step
}

func TestGreedyTokensAreThoseOfTransformers(t *testing.T) {
	for _, name := range testmodel.Names() {
		reference := testmodel.Reference(t, name)
		n := setup{model: name, kernels: "portable"}.start(t)
		var ids []int32
		for _, token := range n.answer(t, Request{Prompt: reference.Prompt, MaxTokens: len(reference.Greedy), Sampling: device.Sampling{TopP: 1}}) {
			ids = append(ids, token.ID)
		}
		if !slices.Equal(ids, reference.Greedy) {
			t.Errorf("%s: got %v, want %v", name, ids, reference.Greedy)
		}
	}
}

func TestWhatCanNeverFitIsRefusedWithItsLimit(t *testing.T) {
	for _, c := range []struct {
		adjust  func(*Options)
		request Request
		want    string
	}{
		{nil, Request{}, "empty"},
		{nil, Request{Prompt: []int32{1, 384}}, "token 1 of the prompt is 384"},
		{nil, Request{Prompt: []int32{1}, CacheSalt: strings.Repeat("s", 1025)}, "limit is 1024"},
		{nil, Request{Prompt: []int32{1}, Sampling: device.Sampling{Bias: []device.Bias{{ID: 384}}}}, "384 is not a token"},
		{nil, Request{Prompt: []int32{-1}}, "from 0 to 383"},
		{nil, request(0, 2048, 1), "limit is 2047: shorten it, or use a model"},
		{func(o *Options) { o.MaxSeqLen = 4096 }, request(0, 2048, 1), "limit is 2047"},
		{func(o *Options) { o.MaxSeqLen = 50 }, request(0, 50, 1), "limit is 49: shorten it, or raise --max_seq_len"},
		{func(o *Options) { o.MaxCacheTokens = 64 }, request(0, 65, 1), "limit is 64: shorten it, or enlarge the KV cache"},
		{func(o *Options) { o.MaxCacheTokens = 64 }, request(0, 60, 6), "lower max_tokens to 5"},
		{func(o *Options) { o.MaxNumTokens, o.ChunkedPrefill = 16, false }, request(0, 17, 1), "enable_chunked_prefill"},
	} {
		_, err := setup{adjust: c.adjust}.start(t).Submit(c.request)
		if _, ok := errors.AsType[*RequestError](err); !ok || !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %v, want %q", err, c.want)
		}
	}
}

func TestOutputEndsAtTheFirstLimit(t *testing.T) {
	for _, c := range []struct {
		adjust          func(*Options)
		maxTokens, want int
	}{
		{func(o *Options) { o.MaxSeqLen = 70 }, 0, 10},
		{func(o *Options) { o.MaxSeqLen = 70 }, 1 << 60, 10},
		{func(o *Options) { o.MaxCacheTokens = 64 }, 0, 5},
		{func(o *Options) { o.MaxCacheTokens = 64 }, 5, 5},
	} {
		if got := len(setup{adjust: c.adjust}.start(t).answer(t, request(0, 60, c.maxTokens))); got != c.want {
			t.Errorf("max_tokens %d: %d tokens, want %d", c.maxTokens, got, c.want)
		}
	}
}

func TestACacheWithoutABlockIsRefused(t *testing.T) {
	if _, err := New(setup{adjust: func(o *Options) { o.MaxCacheBytes = 100 }}.load(t)); err == nil || !strings.Contains(err.Error(), "one block needs") {
		t.Errorf("got %v", err)
	}
}

func TestStepsAllocateNothing(t *testing.T) {
	testStepsAllocateNothing(t, nil)
	testStepsAllocateNothing(t, []int{40, wide})
}

func testStepsAllocateNothing(t *testing.T, windows []int) {
	n, step := manual(t, setup{threads: 2, windows: windows, adjust: func(o *Options) {
		o.MaxNumTokens, o.MaxCacheTokens = 24, 4096
		o.KVEvents, o.KeptIterations, o.IterationRequests = 16, 4, true
	}})
	var streams []*Stream
	round := func(seed uint64) {
		streams = streams[:0]
		for i := range uint64(4) {
			streams = append(streams, n.submit(t, request(seed+i, 500, 400)))
		}
	}
	advance := func() {
		for range 10 {
			step()
			for _, s := range streams {
				s.take()
			}
		}
	}
	// Tables and scratch reach their sizes in the first rounds.
	for seed := range uint64(2) {
		for round(10 * seed); n.Stats().Running > 0; {
			advance()
		}
	}
	round(20)
	if allocations := testing.AllocsPerRun(30, advance); allocations != 0 || n.Stats().Running == 0 {
		t.Errorf("%g allocations in 10 steps; %+v", allocations, n.Stats())
	}
}

func TestACancelledStepStopsAfterALayerAndCachesNothing(t *testing.T) {
	n, step := manual(t, setup{})
	r := request(1, 100, 5)
	s := n.submit(t, r)
	n.schedule()
	s.Close()
	if n.afterLayer() || n.Stats().PinnedBlocks == 0 {
		t.Fatalf("the step goes on, or lost its blocks while running: %+v", n.Stats())
	}
	n.change(func() { n.scheduler.Commit(n.plan, nil) })
	expectClean(t, n)

	s = n.submit(t, r)
	for step() {
		continue
	}
	if s.CachedTokens() != 0 {
		t.Errorf("%d tokens of the cancelled step were cached", s.CachedTokens())
	}
	expectSame(t, "after a cancellation", finish(t, s), setup{}.start(t).answer(t, r))
}

func TestCloseEndsOpenRequests(t *testing.T) {
	n, _ := manual(t, setup{})
	s := n.submit(t, request(0, 10, 10))
	n.Close()
	_, submitted := n.Submit(request(0, 10, 10))
	_, read := s.Next(t.Context())
	for _, err := range []error{submitted, read, n.Healthy()} {
		if !errors.Is(err, ErrClosed) {
			t.Errorf("got %v", err)
		}
	}
	s.Close()
}

func TestC3_OnlyAStuckStepCountsAsStalled(t *testing.T) {
	m, options := setup{}.load(t)
	synctest.Test(t, func(t *testing.T) {
		e := must(newEngine(m, options))(t)
		defer e.Close()
		time.Sleep(time.Hour)
		idle := e.Stalled()
		e.progress.begin()
		for range 5 {
			time.Sleep(time.Minute)
			e.afterLayer()
		}
		advancing := e.Stalled()
		time.Sleep(time.Minute)
		e.progress.noteHandOver() // these go on while the loop is stuck
		if stuck := e.Stalled(); idle != 0 || advancing != 0 || stuck != time.Minute {
			t.Errorf("idle: %v; advancing: %v; stuck: %v", idle, advancing, stuck)
		}
	})
}

func TestHoldsEndOnTimeWithNothingToRun(t *testing.T) {
	m, options := setup{adjust: func(o *Options) { o.TransferTimeout = time.Second }}.load(t)
	synctest.Test(t, func(t *testing.T) {
		n := node{Engine: must(New(m, options))(t)}
		defer n.Close()
		for seed := range uint64(3) {
			n.hold(t, request(seed, 40, 5))
			time.Sleep(300 * time.Millisecond)
		}
		for expired := range 4 {
			synctest.Wait()
			if s := n.Stats(); s.Holds != 3-expired || s.PinnedBlocks != 2*s.Holds || s.HoldsExpired != int64(expired) {
				t.Errorf("want %d holds expired: %+v", expired, s)
			}
			time.Sleep(300 * time.Millisecond)
		}
	})
}

func TestNoHoldOutlivesItsPurpose(t *testing.T) {
	n := setup{}.start(t)
	r := request(0, 40, 5)
	held := n.hold(t, r)
	n.Release(held.FetchFrom.Ticket)
	expectClean(t, n)

	early := transfer.NewTicket()
	n.Release(early)
	r.HoldAs = &early
	first := n.answer(t, r)
	expectClean(t, n)

	ended := transfer.NewTicket()
	r.HoldAs, r.EndTokens = &ended, []int32{first[0].ID}
	n.answer(t, r)
	expectClean(t, n)
}

func TestATicketServesOneRequestAtATime(t *testing.T) {
	n, step := manual(t, setup{})
	r := request(0, 40, 5)
	r.HoldAs = new(transfer.NewTicket())
	expectInUse := func(when string) {
		if _, err := n.Submit(r); !errors.Is(err, ErrTicketInUse) {
			t.Errorf("%s: got %v", when, err)
		}
	}
	cancelled := n.submit(t, r)
	expectInUse("while the first is under way")
	cancelled.Close()
	retry := n.submit(t, r)
	step()
	finish(t, retry)
	expectInUse("while its hold exists")
	if holds := n.Stats().Holds; holds != 1 {
		t.Errorf("the retry left %d holds, want 1", holds)
	}
}
