package engine

import (
	"fmt"
	"testing"

	"baton/internal/device"
	"baton/internal/device/cpu"
	"baton/internal/engine/scheduler"
	"baton/internal/model"
	"baton/internal/testmodel"
)

// workload is requests and what each gets alone, with nothing cached.
type workload struct {
	requests []Request
	answers  [][]device.Token
}

func newWorkload(t *testing.T, base setup) (w workload) {
	alone := base.with(func(o *Options) { o.BlockReuse = false }).start(t)
	lengths := []int{1, 2, 15, 31, 32, 33, 64, 97, 130, 200}
	if base.model == "llama" {
		lengths = append(lengths, 530, 1100) // several steps, and several spans of attention
	}
	for seed, length := range lengths {
		r := request(uint64(seed), length, 40)
		r.Choices, r.ScorePrompt = []int{1, 3, 1, 1}[seed%4], seed%5 == 0
		w.requests, w.answers = append(w.requests, r), append(w.answers, alone.answer(t, r))
	}
	return w
}

// check submits the whole workload at once, after passing each request through prepare.
func (w workload) check(t *testing.T, what string, n node, prepare func(*testing.T, Request) Request) {
	t.Helper()
	requests := make([]Request, len(w.requests))
	for i, r := range w.requests {
		requests[i] = r
		if prepare != nil {
			requests[i] = prepare(t, r)
		}
	}
	streams := make([]*Stream, len(requests))
	for i, r := range requests {
		streams[i] = n.submit(t, r)
	}
	for i, s := range streams {
		expectSame(t, fmt.Sprintf("%s, prompt of %d", what, len(requests[i].Prompt)), finish(t, s), w.answers[i])
	}
	expectClean(t, n)
}

func TestOneAnswer(t *testing.T) {
	for _, name := range testmodel.Names() {
		t.Run(name, func(t *testing.T) { testOneAnswer(t, setup{model: name}) })
	}
	if testing.Short() {
		return // under the race detector, the portable kernels take minutes
	}
	for _, kernels := range cpu.KernelSets()[1:] { // the integration tests give them every model
		t.Run(kernels, func(t *testing.T) { testOneAnswer(t, setup{model: "qwen2", kernels: kernels}) })
	}
}

func testOneAnswer(t *testing.T, base setup) {
	w := newWorkload(t, base)

	batched := base.start(t)
	w.check(t, "batched", batched, nil)
	w.check(t, "cached", batched, nil)
	if batched.Stats().CachedTokens == 0 {
		t.Error("nothing was cached")
	}
	w.check(t, "not chunked", base.with(func(o *Options) { o.ChunkedPrefill = false }).start(t), nil)
	for _, c := range []struct{ threads, rows, tokensPerBlock int }{{2, 7, 4}, {3, 50, 128}, {8, 512, 1}} {
		varied := base.with(func(o *Options) { o.MaxNumTokens, o.TokensPerBlock = c.rows, c.tokensPerBlock })
		varied.threads = c.threads
		w.check(t, fmt.Sprintf("%+v", c), varied.start(t), nil)
	}

	for _, capacity := range []scheduler.Capacity{scheduler.NoEvict, scheduler.StaticBatch} {
		w.check(t, fmt.Sprint("capacity policy ", capacity), base.with(func(o *Options) {
			o.Capacity, o.MaxBatchSize, o.EqualProgress, o.MaxNumTokens, o.CopyInUse = capacity, 2*int(capacity), true, 64, false
		}).start(t), nil)
	}

	context := base.with(func(o *Options) { o.TokensPerBlock, o.MaxNumTokens = 64, 100 }).start(t)
	generation := base.with(func(o *Options) { o.TokensPerBlock = 8 }).start(t)
	w.check(t, "handed over", generation, context.hold)
	w.check(t, "handed over and cached", generation, context.hold)
	expectHandedOver(t, generation)
	expectClean(t, context)

	testPreempted(t, base)
}

func testPreempted(t *testing.T, base setup) {
	roomy := base.split(model.Whole).start(t)
	for _, reuse := range []bool{true, false} {
		cramped := node{Engine: must(newEngine(base.with(func(o *Options) {
			o.TokensPerBlock, o.MaxCacheTokens, o.BlockReuse = 4, 120, reuse
		}).startRanks(t)))(t)}
		expectPreemptedSame(t, cramped, roomy, 80)
	}
}

// expectPreemptedSame starts cramped's loop only once all requests are queued, so that they must compete for the pool.
func expectPreemptedSame(t *testing.T, cramped, roomy node, tokens int) {
	t.Cleanup(cramped.Close)
	var streams []*Stream
	for seed := range uint64(5) {
		streams = append(streams, cramped.submit(t, request(seed, 9, tokens)))
	}
	cramped.goroutines.Go(cramped.loop)
	for seed, s := range streams {
		expectSame(t, "preempted", finish(t, s), roomy.answer(t, request(uint64(seed), 9, tokens)))
	}
	if cramped.Stats().Preemptions == 0 {
		t.Error("nothing was preempted")
	}
	expectClean(t, cramped)
}
