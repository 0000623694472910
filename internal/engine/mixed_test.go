package engine

import (
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"

	"baton/internal/engine/scheduler"
	"baton/internal/transfer"
)

func randomNode(t *testing.T, r *rand.Rand) node {
	flip := func() bool { return r.IntN(2) == 0 }
	return setup{threads: 1 + r.IntN(2), adjust: func(o *Options) {
		o.TokensPerBlock, o.MaxCacheTokens, o.MaxBatchSize = 1<<r.IntN(7), 128+r.IntN(300), 1+r.IntN(8)
		o.Capacity, o.EqualProgress, o.Priorities, o.CopyInUse = scheduler.Capacity(r.IntN(3)), flip(), flip(), flip()
		if o.ChunkedPrefill = flip(); o.ChunkedPrefill {
			o.MaxNumTokens = 1 + r.IntN(40)
		}
	}}.start(t)
}

// Every feature at once, on cramped engines: whatever is not cancelled gets its one answer.
func TestMixedTrafficGivesOneAnswerAndLeavesNothing(t *testing.T) {
	reference := setup{adjust: func(o *Options) { o.BlockReuse = false }}.start(t)
	for seed := range uint64(12) {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			context, generation := randomNode(t, random), randomNode(t, random)
			var clients sync.WaitGroup
			for range 20 {
				r := request(random.Uint64N(3), 1+random.IntN(90), 1+random.IntN(20))
				r.Choices, r.ScorePrompt, r.Priority, r.MinTokens = random.IntN(5), random.IntN(4) == 0, float64(random.IntN(3)), random.IntN(3)
				for range 20 {
					r.EndTokens = append(r.EndTokens, random.Int32N(384))
				}
				want, split, lost, cancelled := reference.answer(t, r), random.IntN(4) > 0, random.IntN(5) == 0, random.IntN(5) == 0
				early, local := random.IntN(2) == 0, random.IntN(3) == 0
				clients.Go(func() {
					if local { // its growth preempts what it can
						expectSame(t, "on the context worker", context.answer(t, r), want)
					}
					if split && early {
						ticket, leg := transfer.NewTicket(), r
						leg.HoldAs = &ticket
						s := context.submit(t, leg)
						if lost {
							clients.Go(s.Close)
						} else {
							clients.Go(func() { finish(t, s) })
						}
						defer context.Release(ticket)
						r.Claimed = generation.Claim(t.Context(), transfer.Handle{Address: context.address, Ticket: ticket})
					} else if split {
						r = context.hold(t, r)
						defer context.Release(r.FetchFrom.Ticket) // as a router would
						if lost {
							context.Release(r.FetchFrom.Ticket)
						}
					}
					if s := generation.submit(t, r); cancelled {
						s.Close()
					} else {
						expectSame(t, "amid other traffic", finish(t, s), want)
					}
				})
			}
			clients.Wait()
			expectClean(t, context, generation)
		})
	}
}
