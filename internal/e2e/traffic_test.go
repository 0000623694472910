package e2e

import (
	"context"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// traffic is clients that send mixed requests without a pause. Every answer must be the reference's.
type traffic struct {
	t        testing.TB
	answered atomic.Int64
	stop     func()
}

// startTraffic has answers of up to longest tokens.
func startTraffic(reference server, clients, longest int, routers ...server) *traffic {
	requests := variedRequests(reference)
	for seed := range 20 {
		r := randomPrompt(seed, 20+15*seed).with(request{"max_tokens": 1 + longest*seed/20, "frequency_penalty": 0.5, "n": 1 + seed%3/2})
		requests = append(requests, r)
	}
	requests = append(requests, request{"prompt": []string{"One", "Two and three"}, "seed": 3, "n": 2, "max_tokens": longest / 2, "ignore_eos": true})
	var wanted []outcome
	for _, r := range requests {
		wanted = append(wanted, reference.mustAsk(r).outcome)
	}
	sending, cancel := context.WithCancel(context.Background())
	var all sync.WaitGroup
	load := &traffic{t: reference.t, stop: func() { cancel(); all.Wait() }}
	for client := range clients {
		all.Go(func() {
			for random := rand.New(rand.NewPCG(uint64(client), 0)); sending.Err() == nil && !load.t.Failed(); load.answered.Add(1) {
				i := random.IntN(len(requests))
				forms := requests[i].forms()
				routers[random.IntN(len(routers))].expect(forms[random.IntN(len(forms))], wanted[i])
			}
		})
	}
	load.t.Cleanup(load.stop)
	return load
}

// await returns once some more requests have been answered.
func (load *traffic) await(more int64) {
	load.t.Helper()
	for until, deadline := load.answered.Load()+more, time.Now().Add(4*patience); load.answered.Load() < until; time.Sleep(2 * time.Millisecond) {
		if load.t.Failed() || time.Now().After(deadline) {
			load.t.Fatal("the traffic has stopped")
		}
	}
}
