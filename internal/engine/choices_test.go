package engine

import (
	"context"
	"slices"
	"testing"

	"baton/internal/device"
	"baton/internal/transfer"
)

func ids(tokens []device.Token) (ids []int32) {
	for _, token := range tokens {
		ids = append(ids, token.ID)
	}
	return ids
}

func TestChoicesDifferAndTheirKVMovesOnce(t *testing.T) {
	context, generation := setup{}.start(t), setup{}.start(t)
	r := request(1, 45, 10)
	alone := context.answer(t, r)
	r.Choices = MaxChoices
	all := generation.answer(t, context.hold(t, r))
	expectSame(t, "the first choice", all[:10], alone)
	if len(all) != 10*MaxChoices || slices.Equal(ids(all[10:20]), ids(alone)) {
		t.Errorf("%d tokens, starting with %v", len(all), ids(all[:20]))
	}
	layout := generation.cache.Layout
	if moved, once := generation.Stats().ReceivedBytes, 45*layout.Layers*layout.WireBytesPerToken(); moved != int64(once) {
		t.Errorf("%d bytes moved, want %d", moved, once)
	}
	expectClean(t, context, generation)
}

func TestStoppingAChoiceLeavesTheOthers(t *testing.T) {
	r := request(1, 20, 10)
	r.Choices = 2
	want := setup{}.start(t).answer(t, r)
	n, step := manual(t, setup{})
	s := n.submit(t, r)
	step()
	s.Stop(0)
	for step() {
		continue
	}
	expectSame(t, "after a stop", finish(t, s), slices.Delete(want, 1, 10))
	expectClean(t, n)
}

func TestScoringAPromptAgreesWithGeneratingIt(t *testing.T) {
	n := setup{}.start(t)
	r := request(1, 1, 70)
	generated := n.answer(t, r)
	r.Prompt, r.ScorePrompt, r.MaxTokens = append(r.Prompt, ids(generated)...), true, 1
	s := n.submit(t, r)
	expectSame(t, "scores", finish(t, s)[:70], generated)
	if s.CachedTokens() != 0 {
		t.Errorf("%d tokens came from the cache", s.CachedTokens())
	}
}

func TestNoEndTokenComesBeforeMinTokens(t *testing.T) {
	n := setup{}.start(t)
	r := request(0, 10, 20)
	r.EndTokens, r.Sampling.Bias, r.MinTokens = []int32{7}, []device.Bias{{ID: 7, Value: 100}}, 4
	if got := ids(n.answer(t, n.hold(t, r))); len(got) != 5 || slices.Index(got, 7) != 4 {
		t.Errorf("got %v", got)
	}
}

func TestASaltHidesTheCache(t *testing.T) {
	n := setup{}.start(t)
	r := request(0, 50, 1)
	for _, c := range []struct {
		salt string
		want int
	}{{"a", 0}, {"b", 0}, {"", 0}, {"a", 49}} {
		r.CacheSalt = c.salt
		s := n.submit(t, r)
		if finish(t, s); s.CachedTokens() != c.want {
			t.Errorf("salt %q: %d tokens cached, want %d", c.salt, s.CachedTokens(), c.want)
		}
	}
}

func TestFakeKVSeesNoOtherPromptAndIsNeverCached(t *testing.T) {
	fresh, used := setup{}.start(t), setup{adjust: func(o *Options) { o.MaxCacheTokens = 128 }}.start(t)
	used.answer(t, request(5, 120, 5))
	honest := request(1, 70, 10)
	fake := honest
	fake.FakeFirst = new(int32(7))
	got := used.answer(t, fake)
	expectSame(t, "on used blocks", got, fresh.answer(t, fake))
	expectSame(t, "afterwards", used.answer(t, honest), setup{}.start(t).answer(t, honest))
	if stats := used.Stats(); got[0].ID != 7 || stats.CachedTokens+stats.ReceivedBytes+stats.Recomputed != 0 {
		t.Errorf("first token %d; %+v", got[0].ID, stats)
	}
}

// claimEarly starts a generation leg, and returns once the context worker has it waiting.
func claimEarly(ctx context.Context, t *testing.T, from, on node) (transfer.Ticket, <-chan *Claim) {
	handle, claimed := transfer.Handle{Address: from.address, Ticket: transfer.NewTicket()}, make(chan *Claim, 1)
	go func() { claimed <- on.Claim(ctx, handle) }()
	from.await(t, "awaited", func(Stats) bool {
		from.mu.Lock()
		defer from.mu.Unlock()
		return from.holds.awaited[handle.Ticket] != nil
	})
	return handle.Ticket, claimed
}

func TestAGenerationLegMayComeFirst(t *testing.T) {
	context, generation := setup{}.start(t), setup{}.start(t)
	r := request(1, 50, 10)
	ticket, claimed := claimEarly(t.Context(), t, context, generation)
	contextLeg, generationLeg := r, r
	contextLeg.HoldAs = &ticket
	context.answer(t, contextLeg)
	generationLeg.Claimed = <-claimed
	generationLeg.Prompt, generationLeg.Sampling.Seed = generationLeg.Claimed.Prompt(), 99 // both come from the hold
	expectSame(t, "generation first", generation.answer(t, generationLeg), setup{}.start(t).answer(t, r))
	expectHandedOver(t, generation)
	expectClean(t, context, generation)
}

func TestAnEarlyClaimEndsWithItsContextLeg(t *testing.T) {
	context := setup{adjust: func(o *Options) { o.MaxCacheTokens = 64 }}.start(t)
	generation := setup{}.start(t)
	context.hold(t, request(2, 60, 1)) // keeps the next request waiting
	r := request(1, 50, 10)
	ticket, claimed := claimEarly(t.Context(), t, context, generation)
	contextLeg, generationLeg := r, r
	contextLeg.HoldAs = &ticket
	context.submit(t, contextLeg).Close()
	if generationLeg.Claimed = <-claimed; generationLeg.Claimed.Prompt() != nil {
		t.Fatal("the claim succeeded")
	}
	expectRecomputed(t, generation, generationLeg, setup{}.start(t).answer(t, r))
}

func TestACancelledClaimIsNotCountedAsAFailure(t *testing.T) {
	from, on := setup{}.start(t), setup{}.start(t)
	ctx, cancel := context.WithCancel(t.Context())
	_, claimed := claimEarly(ctx, t, from, on)
	cancel()
	r := request(1, 50, 2)
	r.Claimed = <-claimed
	if on.answer(t, r); on.Stats().Recomputed != 0 {
		t.Errorf("got %+v", on.Stats())
	}
}
