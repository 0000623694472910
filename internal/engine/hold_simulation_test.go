package engine

import (
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"baton/internal/device"
	"baton/internal/engine/scheduler"
	"baton/internal/transfer"
)

var holdSeeds = flag.Uint64("seeds", 200, "how many seeds to simulate")

// holdSimulation drives the holds of a real engine from one goroutine, on a simulated
// clock. It plays the routers and the receivers, which reuse a few tickets in any order.
type holdSimulation struct {
	*Engine
	t       *testing.T
	random  *rand.Rand
	tickets []transfer.Ticket
	streams []*Stream // all that were ever submitted
	claims  []*simulatedClaim
	// handedOver counts the claims that ended with the whole prompt, and early those of them that came during prefill.
	handedOver, early int
}

type simulatedClaim struct {
	*transfer.Hold
	sequence    *scheduler.Sequence
	interrupted bool
}

func (h *holdSimulation) ticket() transfer.Ticket { return h.tickets[h.random.IntN(len(h.tickets))] }

func (h *holdSimulation) arrive() {
	r := request(h.random.Uint64N(3), 1+h.random.IntN(12), 4)
	if h.random.IntN(4) > 0 { // the rest compete for the blocks
		r.HoldAs = new(h.ticket())
	}
	if s, err := h.Submit(r); err == nil {
		h.streams = append(h.streams, s)
	} else if !errors.Is(err, ErrTicketInUse) {
		h.t.Fatal(err)
	}
}

func (h *holdSimulation) hangUp() {
	if open := slices.DeleteFunc(slices.Clone(h.streams), func(s *Stream) bool { return s.closed }); len(open) > 0 {
		open[h.random.IntN(len(open))].Close()
	}
}

func (h *holdSimulation) release() {
	ticket := h.ticket()
	if h.Release(ticket); h.holds.unclaimed.Has(ticket) {
		h.t.Fatal("a hold outlives its release")
	}
}

func (h *holdSimulation) claim() {
	c, ticket := new(simulatedClaim), h.ticket()
	if c.Hold, _ = (holdDesk{h.Engine}).Claim(ticket, func() { c.interrupted = true }); c.Hold == nil {
		holdDesk{h.Engine}.Leave(ticket)
		return
	}
	c.sequence, h.claims = h.holds.sending[ticket].sequence, append(h.claims, c)
}

func (h *holdSimulation) endClaim() {
	if len(h.claims) == 0 {
		return
	}
	at := h.random.IntN(len(h.claims))
	c, outcome := h.claims[at], errors.New("the receiver has gone")
	if len(c.Finished) > 0 && !c.interrupted {
		if finished := <-c.Finished; !slices.Equal(finished.Blocks, c.sequence.Table.Blocks) || c.sequence.Computed != len(c.Prompt) {
			h.t.Fatalf("the receiver reads blocks %v, but the hold has %d tokens in %v", finished.Blocks, c.sequence.Computed, c.sequence.Table.Blocks)
		}
		if outcome, h.handedOver = nil, h.handedOver+1; c.Stored < len(c.Prompt) {
			h.early++
		}
	}
	h.claims = slices.Delete(h.claims, at, at+1)
	c.End(transfer.Delivery{}, outcome)
}

func (h *holdSimulation) wait() {
	time.Sleep(time.Duration(h.random.Int64N(int64(h.options.TransferTimeout))))
	synctest.Wait()
}

// audit wants the pinned blocks to be exactly those of open requests, holds and claims.
func (h *holdSimulation) audit() {
	h.mu.Lock()
	defer h.mu.Unlock()
	var owned []int32
	for _, s := range h.streams {
		if !s.closed && !s.finished || s.held && h.holds.unclaimed.Has(s.holdAs) {
			owned = append(owned, s.choices[0].Table.Blocks...)
		}
	}
	for _, c := range h.claims {
		if owned = append(owned, c.sequence.Table.Blocks...); len(c.sequence.Table.Blocks) == 0 {
			h.t.Fatal("a hold has lost its blocks while a receiver reads them")
		}
	}
	owned = slices.DeleteFunc(owned, func(id int32) bool { return id == device.NoBlock })
	slices.Sort(owned)
	if owned = slices.Compact(owned); len(owned) != h.pool.Pinned() {
		h.t.Fatalf("%d blocks are pinned, but these have an owner: %v", h.pool.Pinned(), owned)
	}
}

func (h *holdSimulation) run() {
	step := func() { h.step() }
	actions := []func(){h.arrive, h.arrive, h.arrive, step, step, step, h.claim, h.claim, h.claim, h.endClaim, h.hangUp, h.hangUp, h.release, h.wait}
	for range 60 {
		actions[h.random.IntN(len(actions))]()
		h.audit()
	}
	for _, s := range h.streams {
		s.Close()
	}
	for len(h.claims) > 0 {
		h.endClaim()
	}
	time.Sleep(h.options.TransferTimeout)
	synctest.Wait()
	if s := h.Stats(); s.PinnedBlocks+s.Holds+s.Running+s.Waiting+len(h.holds.coming)+len(h.holds.awaited) > 0 {
		h.t.Fatalf("the engine is not clean: %+v, %+v", s, h.holds)
	}
}

func TestSimulationOfHolds(t *testing.T) {
	m, options := setup{adjust: func(o *Options) { o.TokensPerBlock, o.MaxCacheTokens, o.MaxNumTokens = 4, 32, 4 }}.load(t)
	var runs, handedOver, early int
	for seed := range *holdSeeds {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				options.MaxWindows = [][]int{nil, {3}, {5, wide}}[seed%3]
				h := &holdSimulation{Engine: must(newEngine(m, options))(t), t: t, random: rand.New(rand.NewPCG(seed, 0))}
				defer h.Close()
				h.tickets = []transfer.Ticket{{1}, {2}, {3}}
				h.run()
				runs, handedOver, early = runs+1, handedOver+h.handedOver, early+h.early
			})
		})
	}
	if t.Logf("%d hand-overs, %d of them early", handedOver, early); early < runs/20 || handedOver-early < runs/20 {
		t.Error("the runs were too gentle")
	}
}
