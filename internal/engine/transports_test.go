package engine

import (
	"fmt"
	"net"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"baton/internal/device"
	"baton/internal/transfer"
	"baton/internal/transfer/backend"
)

func TestFailureCasesOnTCP(t *testing.T) { carrier{"TCP", transfer.TCP}.run(t) }

func TestFailureCasesOnTheDefaultBackend(t *testing.T) {
	c := carrier{"DEFAULT", "shm"}
	if runtime.GOOS != "linux" {
		c.transport = transfer.TCP
	}
	c.run(t)
}

// carrier is a backend, and the transport that it must use.
type carrier struct{ backend, transport string }

// run has the cases that need engines. Package transfertest has those of the protocol alone.
func (c carrier) run(t *testing.T) {
	t.Run("A4", c.aFrozenSenderPinsNothing)
	t.Run("D1", c.aLateFetchIsRefused)
	t.Run("D2_Flipped", c.damagedKVIsNeitherUsedNorCached)
	t.Run("D2_Aborted", c.aPromptThatIsAbortedMidStreamIsRecomputed)
	t.Run("E1", c.heldBlocksAreNotEvicted)
	t.Run("E2", c.everyMixOfCacheHitsGivesTheReference)
	t.Run("Overlap", c.kvMovesWhilePrefillRuns)
}

// tapped is an engine whose device lets a test see the KV that it sends and receives.
type tapped struct {
	node
	*tap
}

type tap struct {
	device.Device
	nextRead atomic.Pointer[func(kv []byte)] // is called once
	written  atomic.Int64
}

func (d *tap) ReadKV(dst []byte, cache device.Cache, r device.CacheRange) uint32 {
	sum := d.Device.ReadKV(dst, cache, r)
	if see := d.nextRead.Swap(nil); see != nil {
		(*see)(dst)
	}
	return sum
}

func (d *tap) WriteKV(cache device.Cache, r device.CacheRange, src []byte) uint32 {
	defer d.written.Add(int64(len(src)))
	return d.Device.WriteKV(cache, r, src)
}

// freeze stops the next send in its first read, until thaw is called or the test ends.
func (d *tap) freeze(t *testing.T) (frozen <-chan struct{}, thaw func()) {
	reached, thawed := make(chan struct{}), make(chan struct{})
	d.nextRead.Store(new(func([]byte) {
		close(reached)
		<-thawed
	}))
	thaw = sync.OnceFunc(func() { close(thawed) })
	t.Cleanup(thaw)
	return reached, thaw
}

// idle makes an engine that takes no step by itself.
func (c carrier) idle(t *testing.T, adjust func(*Options)) tapped {
	t.Helper()
	m, options := setup{adjust: adjust}.load(t)
	options.Transfer.Backend = must(backend.Open(c.backend))(t)
	d := &tap{Device: m.Device}
	m.Device = d
	e := must(newEngine(m, options))(t)
	listener := must(net.Listen("tcp", "127.0.0.1:0"))(t)
	go e.ServeTransfers(listener)
	t.Cleanup(e.Close)
	return tapped{node{e, listener.Addr().String()}, d}
}

func (c carrier) start(t *testing.T, adjust func(*Options)) tapped {
	t.Helper()
	n := c.idle(t, adjust)
	n.goroutines.Go(n.loop)
	return n
}

func (c carrier) expectHandedOver(t *testing.T, generation tapped) {
	t.Helper()
	expectHandedOver(t, generation.node)
	if got := generation.Transfers().Received; got[c.transport] != generation.Stats().ReceivedBytes {
		t.Errorf("KV came by %v, want all by %s", got, c.transport)
	}
}

func expectFailures(t *testing.T, generation tapped, reason transfer.Reason) {
	t.Helper()
	if failed := generation.Transfers().Failed; len(failed) != 1 || failed[reason] != 1 {
		t.Errorf("the failures are %v, want one for %q", failed, reason)
	}
}

// A4: the client cancels while the context worker is frozen, and the blocks go to another prompt.
func (c carrier) aFrozenSenderPinsNothing(t *testing.T) {
	context, generation := c.start(t, nil), c.start(t, func(o *Options) { o.MaxCacheTokens = 128 })
	held := context.hold(t, request(1, 100, 10))
	frozen, thaw := context.freeze(t)
	s := generation.submit(t, held)
	<-frozen
	s.Close()
	expectClean(t, generation.node)

	next := request(2, 100, 10)
	want := setup{}.start(t).answer(t, next)
	expectSame(t, "in the freed blocks", generation.answer(t, next), want)
	thaw()
	expectClean(t, context.node)
	expectSame(t, "from those blocks, after the late bytes", generation.answer(t, next), want)
}

// D1: the fetch comes after the hold has expired and another prompt has its blocks.
func (c carrier) aLateFetchIsRefused(t *testing.T) {
	context := c.start(t, func(o *Options) { o.MaxCacheTokens, o.TransferTimeout = 64, 200*time.Millisecond })
	generation, r := c.start(t, nil), request(1, 60, 10)
	late := context.hold(t, r)
	context.answer(t, request(2, 60, 1)) // waits for the first hold's blocks
	expectRecomputed(t, generation.node, late, setup{}.start(t).answer(t, r))
	expectClean(t, context.node, generation.node)
	if failed, refused := generation.Transfers().Failed, context.Transfers().Refused; generation.written.Load() > 0 || failed[transfer.WrongTicket] != refused[transfer.WrongTicket] {
		t.Errorf("%d bytes were written; failures %v, refusals %v", generation.written.Load(), failed, refused)
	}
}

// D2: a byte is flipped on its way.
func (c carrier) damagedKVIsNeitherUsedNorCached(t *testing.T) {
	context, generation, r := c.start(t, nil), c.start(t, nil), request(1, 100, 10)
	want, held := setup{}.start(t).answer(t, r), context.hold(t, r)
	context.nextRead.Store(new(func(kv []byte) { kv[1] ^= 0x40 }))
	expectRecomputed(t, generation.node, held, want)
	expectSame(t, "from the cache afterwards", generation.answer(t, r), want)
	expectFailures(t, generation, transfer.Corrupt)
	expectClean(t, context.node, generation.node)
}

// streamHalf starts both legs of r, and returns when half of the prompt is read and some of its KV has arrived.
func (c carrier) streamHalf(t *testing.T, r Request) (context, generation tapped, contextLeg, generationLeg *Stream) {
	context, generation = c.idle(t, func(o *Options) { o.MaxNumTokens = len(r.Prompt) / 2 }), c.start(t, nil)
	ticket, first, second := transfer.NewTicket(), r, r
	first.HoldAs = &ticket
	contextLeg = context.submit(t, first)
	second.Claimed = generation.Claim(t.Context(), transfer.Handle{Address: context.address, Ticket: ticket})
	generationLeg = generation.submit(t, second)
	context.step()
	generation.await(t, "sent anything", func(Stats) bool { return generation.written.Load() > 0 })
	return context, generation, contextLeg, generationLeg
}

func (c carrier) kvMovesWhilePrefillRuns(t *testing.T) {
	r := request(1, 400, 10)
	context, generation, contextLeg, generationLeg := c.streamHalf(t, r)
	generation.answer(t, request(2, 10, 10)) // the transfer that waits stops no decoding
	context.step()
	finish(t, contextLeg)
	expectSame(t, "streamed", finish(t, generationLeg), setup{}.start(t).answer(t, r))
	c.expectHandedOver(t, generation)
	expectClean(t, context.node, generation.node)
}

// D2: the context leg is aborted when a part of its KV has arrived.
func (c carrier) aPromptThatIsAbortedMidStreamIsRecomputed(t *testing.T) {
	r := request(1, 400, 10)
	context, generation, contextLeg, generationLeg := c.streamHalf(t, r)
	contextLeg.Close()
	expectSame(t, "recomputed", finish(t, generationLeg), setup{}.start(t).answer(t, r))
	if stats := generation.Stats(); stats.Recomputed != 1 || stats.ReceivedBytes+stats.CachedTokens != 0 {
		t.Errorf("a part was kept: %+v", stats)
	}
	expectFailures(t, generation, transfer.Cut)
	expectClean(t, context.node, generation.node)
}

func TestAReceiverThatLeavesMidStreamLeavesNoHold(t *testing.T) {
	context, generation, contextLeg, generationLeg := carrier{backend: "DEFAULT"}.streamHalf(t, request(1, 400, 10))
	generationLeg.Close()
	context.await(t, "alone", func(s Stats) bool { return s.Holds == 0 })
	context.step()
	if tokens := finish(t, contextLeg); len(tokens) != 1 {
		t.Errorf("the context leg made %d tokens", len(tokens))
	}
	expectClean(t, context.node, generation.node)
}

// E1: the context worker's cache turns over while one hold is unclaimed and another is being sent.
func (c carrier) heldBlocksAreNotEvicted(t *testing.T) {
	context := c.start(t, func(o *Options) { o.MaxCacheTokens, o.Transfer.MaxTokensInBuffer = 3*128, 32 })
	generation, reference := c.start(t, nil), setup{}.start(t)
	first, second := request(1, 100, 10), request(2, 100, 10)
	held := context.hold(t, first)
	frozen, thaw := context.freeze(t)
	paused := generation.submit(t, held)
	<-frozen
	unclaimed := context.hold(t, second)
	for seed := range uint64(10) {
		context.answer(t, request(10+seed, 120, 1))
	}
	thaw()
	expectSame(t, "paused", finish(t, paused), reference.answer(t, first))
	expectSame(t, "unclaimed", generation.answer(t, unclaimed), reference.answer(t, second))
	c.expectHandedOver(t, generation)
	expectClean(t, context.node, generation.node)
}

// generationFirst runs both legs of r at once, and returns the generation leg's tokens.
func generationFirst(t *testing.T, context, generation node, r Request) []device.Token {
	ticket, claimed := claimEarly(t.Context(), t, context, generation)
	first := r
	first.HoldAs = &ticket
	defer context.submit(t, first).Close()
	r.Claimed = <-claimed
	return generation.answer(t, r)
}

// E2: prompt lengths around a block, with every kind of cache hit on each side, in both orders of the legs.
func (c carrier) everyMixOfCacheHitsGivesTheReference(t *testing.T) {
	const block = 8
	reference := setup{}.start(t)
	for _, chunked := range []bool{true, false} {
		side := func(o *Options) {
			o.TokensPerBlock, o.ChunkedPrefill = block, chunked
			if chunked {
				o.MaxNumTokens = 5
			}
		}
		context, generation := c.start(t, side), c.start(t, side)
		bytesPerToken := int64(generation.cache.Layout.Layers * generation.cache.Layout.WireBytesPerToken())
		for _, length := range []int{1, block - 1, block, block + 1, 3 * block} {
			for cell := range 18 {
				r, early := request(uint64(100*length+cell), length, 3), cell >= 9
				warm := []int{0, min(length, max(block, length/2)), length}
				here, there := warm[cell/3%3], warm[cell%3]
				for n, tokens := range map[node]int{context.node: here, generation.node: there} {
					if tokens > 0 {
						n.answer(t, Request{Prompt: r.Prompt[:tokens], MaxTokens: 1, Sampling: r.Sampling})
					}
				}
				what := fmt.Sprintf("%d tokens, %d and %d cached, chunked %v, generation first %v", length, here, there, chunked, early)
				before, want := generation.Stats().ReceivedBytes, reference.answer(t, r)
				if early {
					expectSame(t, what, generationFirst(t, context.node, generation.node, r), want)
				} else {
					expectSame(t, what, generation.answer(t, context.hold(t, r)), want)
				}
				lacking := length - there/block*block
				if moved := generation.Stats().ReceivedBytes - before; moved != int64(lacking)*bytesPerToken {
					t.Errorf("%s: %d bytes moved for the %d tokens lacking", what, moved, lacking)
				}
			}
		}
		c.expectHandedOver(t, generation)
		expectClean(t, context.node, generation.node)
	}
}
