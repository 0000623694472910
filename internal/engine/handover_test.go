package engine

import (
	"context"
	"net"
	"testing"
	"time"

	"baton/internal/device"
	"baton/internal/transfer"
	"baton/internal/transfer/transfertest"
)

// divert sends r's hand-over through a relay, which interferes after some of the sender's bytes.
func divert(t *testing.T, r Request, after int64, fault transfertest.Fault) (Request, *transfertest.Relay) {
	relay := transfertest.StartRelay(t, r.FetchFrom.Address, after, fault)
	r.FetchFrom = &transfer.Handle{Address: relay.Address, Ticket: r.FetchFrom.Ticket}
	return r, relay
}

// submitPaused returns once r's hand-over has stopped in the middle of the KV.
func submitPaused(t *testing.T, generation node, r Request) *Stream {
	pause, _ := transfertest.Pause(t)
	r, relay := divert(t, r, 4000, pause)
	s := generation.submit(t, r)
	<-relay.Reached
	return s
}

func expectRecomputed(t *testing.T, generation node, r Request, want []device.Token) {
	t.Helper()
	before := generation.Stats()
	s := generation.submit(t, r)
	expectSame(t, "recomputed", finish(t, s), want)
	if after := generation.Stats(); s.HandedOver() || after.Recomputed != before.Recomputed+1 || after.ReceivedBytes != before.ReceivedBytes {
		t.Errorf("the hand-over did not fail: %+v", after)
	}
}

// B1: prompts fill the generation worker's pool exactly, and each needs more room to generate.
func TestB1_AFullPoolDoesNotDeadlock(t *testing.T) {
	context, reference := setup{}.start(t), setup{}.start(t)
	generation := setup{adjust: func(o *Options) { o.TokensPerBlock, o.MaxCacheTokens = 16, 10*16 }}.start(t)
	for _, count := range []int{2, 50} {
		var w workload
		for i := range count {
			r := request(uint64(count+i), []int{6 * 16, 4 * 16}[i%2], 60)
			w.requests, w.answers = append(w.requests, r), append(w.answers, reference.answer(t, r))
		}
		w.check(t, "in a full pool", generation, context.hold)
	}
	expectHandedOver(t, generation)
	expectClean(t, context)
}

// D2: a transfer is cut short, or has a byte flipped. None of it is used or cached.
func TestD2_DamagedKVIsNeitherUsedNorCached(t *testing.T) {
	context, generation, reference := setup{}.start(t), setup{}.start(t), setup{}.start(t)
	seed := uint64(0)
	for _, after := range []int64{1, 100, 5_000, 15_000, 25_600} { // 100 tokens have 25,600 bytes of KV
		for _, fault := range []transfertest.Fault{transfertest.Cut, transfertest.Flip} {
			seed++
			r := request(seed, 100, 10)
			want := reference.answer(t, r)
			held := context.hold(t, r)
			diverted, _ := divert(t, held, after, fault)
			expectRecomputed(t, generation, diverted, want)
			expectSame(t, "from the cache afterwards", generation.answer(t, r), want)
		}
	}
	if cached := generation.Stats().CachedTokens; cached != int64(seed)*99 {
		t.Errorf("%d tokens were cached, want those of the repeats alone", cached)
	}
	expectClean(t, context, generation)
}

// D2: the context leg is aborted when only part of its KV exists.
func TestD2_AnAbortedPrefillLeavesNoHold(t *testing.T) {
	context, step := manual(t, setup{adjust: func(o *Options) { o.MaxNumTokens = 40 }})
	listener := must(net.Listen("tcp", "127.0.0.1:0"))(t)
	go context.ServeTransfers(listener)
	r := request(1, 100, 10)
	handle := transfer.Handle{Address: listener.Addr().String(), Ticket: transfer.NewTicket()}
	contextLeg, generationLeg := r, r
	contextLeg.HoldAs, generationLeg.FetchFrom = &handle.Ticket, &handle
	s := context.submit(t, contextLeg)
	step()
	s.Close()
	expectRecomputed(t, setup{}.start(t), generationLeg, setup{}.start(t).answer(t, r))
	expectClean(t, context)
}

func TestCancellingDuringATransferFreesBothSides(t *testing.T) {
	context, generation := setup{}.start(t), setup{}.start(t)
	s := submitPaused(t, generation, context.hold(t, request(1, 100, 10)))
	generation.answer(t, request(2, 10, 10)) // the stalled transfer stops nobody else
	s.Close()
	expectClean(t, context, generation)
	if recomputed := generation.Stats().Recomputed; recomputed != 0 {
		t.Errorf("%d cancellations were counted as failures", recomputed)
	}
}

func TestAReleaseInterruptsASend(t *testing.T) {
	context, generation := setup{}.start(t), setup{}.start(t)
	r := context.hold(t, request(1, 100, 10))
	s := submitPaused(t, generation, r)
	defer s.Close()
	context.Release(r.FetchFrom.Ticket)
	expectClean(t, context)
}

func TestAHoldServesOneFetchOfItsOwnPromptAndModel(t *testing.T) {
	context, generation := setup{}.start(t), setup{}.start(t)
	r, other := request(1, 64, 10), request(2, 64, 10)
	want := setup{}.start(t).answer(t, r)

	held := context.hold(t, r)
	expectSame(t, "first fetch", generation.answer(t, held), want)
	expectRecomputed(t, generation, held, want) // with the whole prompt in the cache

	swapped := context.hold(t, other)
	swapped.Prompt, swapped.Sampling = r.Prompt, r.Sampling
	expectRecomputed(t, generation, swapped, want)

	stranger := setup{adjust: func(o *Options) { o.Fingerprint.Weights = "other" }}.start(t)
	expectRecomputed(t, stranger, context.hold(t, r), want)

	plain := r
	plain.Sampling.LogProbs = false
	held = context.hold(t, plain)
	held.Sampling = r.Sampling
	expectRecomputed(t, generation, held, want)
	expectClean(t, context, generation, stranger)
}

func TestAWaitingReceiverKeepsItsHoldAlive(t *testing.T) {
	const lease = 600 * time.Millisecond
	context := setup{adjust: func(o *Options) { o.TransferTimeout = lease }}.start(t)
	generation := setup{adjust: func(o *Options) { o.MaxCacheTokens = 128 }}.start(t)
	obstacle := generation.hold(t, request(1, 100, 1))
	r := request(2, 100, 10)
	s := generation.submit(t, context.hold(t, r))
	for expired := range int64(2) { // two later holds come and go
		context.hold(t, request(3, 10, 1))
		context.await(t, "expired", func(s Stats) bool { return s.HoldsExpired > expired })
	}
	generation.Release(obstacle.FetchFrom.Ticket)
	expectSame(t, "after waiting", finish(t, s), setup{}.start(t).answer(t, r))
	expectHandedOver(t, generation)
}

func TestWorkersFullOfEachOthersHoldsDoNotDeadlock(t *testing.T) {
	side := setup{adjust: func(o *Options) { o.MaxCacheTokens, o.TransferTimeout = 128, 300*time.Millisecond }}
	a, b, reference := side.start(t), side.start(t), setup{}.start(t)
	first, second := request(1, 100, 10), request(2, 100, 10)
	fromA, fromB := a.hold(t, first), b.hold(t, second)
	onB, onA := b.submit(t, fromA), a.submit(t, fromB)
	expectSame(t, "on b", finish(t, onB), reference.answer(t, first))
	expectSame(t, "on a", finish(t, onA), reference.answer(t, second))
	expectClean(t, a, b)
}

// The lease outlasts the test's patience, so a receiver that is kept waiting fails it.
func TestASpentTicketIsRefusedAtOnceInGenerationFirst(t *testing.T) {
	from, to := setup{}.start(t), setup{}.start(t)
	fetched, expired := from.hold(t, request(1, 40, 2)), from.hold(t, request(2, 40, 2))
	to.answer(t, fetched)
	from.await(t, "acknowledged", func(s Stats) bool { return s.Holds == 1 })
	expectRefused := func(r Request) {
		ctx, cancel := context.WithTimeout(t.Context(), patience)
		defer cancel()
		if claim := to.Claim(ctx, *r.FetchFrom); transfer.ReasonOf(claim.err) != transfer.WrongTicket {
			t.Errorf("the claim ended with %v", claim.err)
		}
	}
	expectRefused(fetched)
	from.change(func() { from.tendHolds(time.Now().Add(from.options.TransferTimeout)) })
	expectRefused(expired)
	if refused := from.Transfers().Refused[transfer.WrongTicket]; refused != 2 {
		t.Errorf("%d refusals were counted", refused)
	}
}

func TestSpentTicketsCrowdOutNoRelease(t *testing.T) {
	h, now, ticket := newHolds(time.Minute), time.Now(), transfer.NewTicket()
	for range maxRevoked {
		h.revoke(transfer.NewTicket(), attemptEnded, now)
	}
	for _, why := range []revocation{attemptEnded, released, attemptEnded} {
		h.revoke(ticket, why, now)
	}
	if h.expect(&Stream{holdAs: ticket}); !h.isRevoked(ticket, now) || h.revoked.Len() != maxRevoked {
		t.Errorf("the release is forgotten, or %d tickets are kept", h.revoked.Len())
	}
}

// In generation-first, the request ahead has its room for as long as its prefill takes.
func TestAReceiverWaitsForRoomBehindASlowPrefill(t *testing.T) {
	const timeout = 600 * time.Millisecond
	c, reference := carrier{backend: "TCP"}, setup{}.start(t)
	slow, quick := c.idle(t, nil), setup{}.start(t)
	generation := setup{adjust: func(o *Options) { o.MaxBatchSize, o.TransferTimeout = 1, timeout }}.start(t)
	first, second, ticket := request(1, 40, 2), request(2, 40, 2), transfer.NewTicket()
	contextLeg, generationLeg := first, first
	contextLeg.HoldAs = &ticket
	defer slow.submit(t, contextLeg).Close()
	generationLeg.Claimed = generation.Claim(t.Context(), transfer.Handle{Address: slow.address, Ticket: ticket})
	ahead, behind := generation.submit(t, generationLeg), generation.submit(t, quick.hold(t, second))
	time.Sleep(2 * timeout) // the prefill
	slow.step()
	expectSame(t, "ahead", finish(t, ahead), reference.answer(t, first))
	expectSame(t, "behind", finish(t, behind), reference.answer(t, second))
	expectHandedOver(t, generation)
}
