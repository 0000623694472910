package placement

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"baton/internal/config"
	"baton/internal/router/failover"
	"baton/internal/router/kvevents"
)

const (
	blocksPerWorker = 10_000
	promptTokens    = 10_000
	callsPerWorker  = 8
	decisionLimit   = 200 * time.Microsecond
)

// largeFleet is simulated vLLM workers, whose caches are full of prompts, and who have calls in progress.
// As is usual among so many, not all can take work: the first is down, and the second is full.
type largeFleet struct {
	fleet
	// seen has as many generation workers again, which are only filtered.
	seen failover.Fleet
	// shared is the start of every prompt.
	shared []int32
	// The prompts from firstUsable on are at workers that can take work.
	prompts, firstUsable int
}

func newLargeFleet(b *testing.B, policy string, workers, sharedTokens int) *largeFleet {
	handlers := make([]http.Handler, workers)
	for i := range handlers {
		handlers[i] = newSimulatedEngine(config.DialectVLLM, 1)
	}
	f := &largeFleet{fleet: newFleet(b, enginesOf(b, config.DialectVLLM, policy), handlers...).prepared(b), shared: randomIDs(-1, sharedTokens)}
	for i, address := range f.listed[f.context] {
		state := failover.Ready
		if i == 0 {
			state = failover.Down
		}
		f.seen.Context = append(f.seen.Context, failover.Worker{Address: address, State: state})
		f.seen.Generation = append(f.seen.Generation, failover.Worker{Address: fmt.Sprint("generation:", i), State: state})
		feed := f.trackers[address].(*engine).feeds[0]
		for feed.Reset(true); feed.cache.len() < blocksPerWorker; f.prompts++ {
			feed.Take([]kvevents.Event{f.event(f.prompts)})
		}
		if i == 1 {
			feed.cache.full.Store(true)
			f.firstUsable = f.prompts
		}
	}
	f.seen = f.seen.Prepared()
	for i := range workers * callsPerWorker {
		f.Pick(Context, &Request{read: &prompt{ids: f.prompt(f.prompts + i)}})
	}
	return f
}

func randomIDs(seed, length int) []int32 {
	random, ids := rand.NewPCG(uint64(seed), 0), make([]int32, length)
	for i := range ids {
		ids[i] = int32(random.Uint64() % 128_000)
	}
	return ids
}

func (f *largeFleet) prompt(number int) []int32 {
	return slices.Concat(f.shared, randomIDs(number, promptTokens-len(f.shared)))
}

func (f *largeFleet) event(number int) kvevents.Event {
	hashes := make([]uint64, promptTokens/16)
	for i := range hashes {
		if hashes[i] = uint64(i); i >= len(f.shared)/16 {
			hashes[i] += uint64(number+1) << 32
		}
	}
	return kvevents.Event{Kind: kvevents.Stored, Hashes: hashes, Tokens: f.prompt(number), BlockSize: 16, Plain: len(hashes)}
}

func heapBytes() float64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}

// route takes the steps of the router's choice of a context worker: who may be picked, the pick, and who may take its KV.
func (f *largeFleet) route(b *testing.B, r *Request) *Call {
	var course failover.Course
	offered, err := course.Contexts(f.seen)
	if err != nil {
		b.Fatal(err)
	}
	addresses := make([]string, len(offered))
	for i := range offered {
		addresses[i] = offered[i].Address
	}
	call := f.Pick(Context, r, addresses...)
	if _, err := course.Generations(f.seen, &offered[slices.Index(addresses, call.Address)]); err != nil {
		b.Fatal(err)
	}
	return call
}

// decide times decisions, each of another prompt that some worker has, so that the processor's caches do not help.
func (f *largeFleet) decide(b *testing.B) {
	var times []time.Duration
	random := rand.New(rand.NewPCG(0, 0))
	for b.Loop() {
		r := &Request{read: &prompt{ids: f.prompt(f.firstUsable + random.IntN(f.prompts-f.firstUsable))}}
		began := time.Now()
		call := f.route(b, r)
		call.End(false)
		if times = append(times, time.Since(began)); call.MatchedTokens < max(len(f.shared), 1) {
			b.Fatalf("%d tokens are found", call.MatchedTokens)
		}
	}
	var sum time.Duration
	for _, t := range times {
		sum += t
	}
	slices.Sort(times)
	mean := sum / time.Duration(len(times))
	b.ReportMetric(float64(mean), "ns/op")
	b.ReportMetric(float64(times[len(times)*99/100]), "ns-p99")
	if mean > decisionLimit {
		b.Errorf("a decision takes %v, want under %v", mean, decisionLimit)
	}
}

// BenchmarkFleet gives the figures in docs/routing.md, and fails if a decision is slow or memory grows faster than the fleet.
func BenchmarkFleet(b *testing.B) {
	for _, c := range []struct {
		policy string
		shared int
	}{{config.RouterLeastWork, 0}, {config.RouterLeastWork, 8992}, {config.RouterKVCacheAware, 0}} {
		heap := map[int]float64{}
		for _, workers := range []int{100, 1000} {
			b.Run(fmt.Sprintf("%s/shared=%d/workers=%d", c.policy, c.shared, workers), func(b *testing.B) {
				before := heapBytes()
				f := newLargeFleet(b, c.policy, workers, c.shared)
				heap[workers] = heapBytes() - before
				f.decide(b)
				b.ReportMetric(heap[workers]/1e6, "MB")
				if tenth := heap[workers/10]; tenth > 0 && heap[workers] > 10*tenth {
					b.Errorf("ten times the workers take %.1f times the memory", heap[workers]/tenth)
				}
			})
		}
	}
}

// BenchmarkLongChat times the pick of a chat of 400 KB, from its JSON on, in which the last tenth is new.
func BenchmarkLongChat(b *testing.B) {
	words := func(seed, count int) string {
		var text strings.Builder
		for _, id := range randomIDs(seed, count) {
			text.WriteString([]string{"the ", "of ", "router ", "cache, ", "and ", "a ", "prompt. ", "is "}[id%8])
		}
		return text.String()
	}
	earlier := words(-1, 75_000)
	for _, index := range []string{config.IndexApproximate, config.IndexExact} {
		b.Run(index, func(b *testing.B) {
			routed := enginesOf(b, config.DialectVLLM, config.RouterLeastWork, func(r *config.Router) { r.PrefixIndex = index })
			f, turn := newFleet(b, routed, newSimulatedEngine(config.DialectVLLM, 8)).prepared(b), 0
			for b.Loop() {
				b.StopTimer()
				turn++
				r := ask(says(earlier + words(turn, 8_000)))
				b.StartTimer()
				f.Pick(Context, r).End(true)
			}
		})
	}
}
