package placement

import (
	"bytes"
	"cmp"
	"encoding/json/v2"
	"flag"
	"fmt"
	"math"
	"net/http"
	"os"
	"slices"
	"testing"

	"baton/internal/config"
)

// Not -trace, which is go test's own flag and overwrites the file that it names.
var tracePath = flag.String("mooncake", "", "the Mooncake trace for BenchmarkReplay, by its absolute path")

const (
	replayWorkers = 8
	// ampleTokens is more than any worker is sent when the work is spread evenly, even without reuse.
	ampleTokens = 6_000_000
	// traceBlock is how many tokens each of a trace's ids stands for.
	traceBlock = 512
	// bestReuse is the share of the trace's tokens that one cache without limit would reuse.
	bestReuse = 0.32
)

// replaySpeeds are prefill tokens per second and worker, for a light, a middling and a heavy load.
var replaySpeeds = []float64{20_000, 8_000, 4_000}

type traceLine struct {
	Milliseconds float64 `json:"timestamp"`
	Tokens       int     `json:"input_length"`
	Blocks       []int32 `json:"hash_ids"`
}

func (l traceLine) prompt() []int32 {
	ids := make([]int32, l.Tokens)
	for i := range ids {
		ids[i] = l.Blocks[i/traceBlock]*traceBlock + int32(i%traceBlock)
	}
	return ids
}

func readTrace(tb testing.TB, path string) (trace []traceLine) {
	tb.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		tb.Fatal(err)
	}
	for text := range bytes.Lines(data) {
		var line traceLine
		if err := json.Unmarshal(text, &line); err != nil || line.Tokens < 1 || line.Tokens > len(line.Blocks)*traceBlock {
			tb.Fatalf("%s:%d is not a request of a Mooncake trace: %v", path, len(trace)+1, err)
		}
		trace = append(trace, line)
	}
	return trace
}

// prefiller is a simulated context worker: one prompt at a time, in order, at a fixed speed.
type prefiller struct {
	*simulatedWorker
	queue    []queued
	until    float64 // when the first of the queue is done, in seconds
	finish   func()
	computed int
}

type queued struct {
	prompt  []int32
	call    *Call
	arrival float64
}

// replay drives a real Placer on a simulated clock.
type replay struct {
	tb      testing.TB
	placer  *Placer
	workers []*prefiller
	speed   float64
	sent    int
	waits   []float64
}

type replayResult struct {
	reuse, imbalance  float64 // a share of all tokens; the busiest worker over the mean
	meanWait, p99Wait float64 // seconds from arrival to the end of prefill
}

func runReplay(tb testing.TB, trace []traceLine, router config.Router, cacheTokens int, speed float64) replayResult {
	r := &replay{tb: tb, speed: speed}
	var handlers []http.Handler
	for range replayWorkers {
		w := newSimulatedWorker(cacheTokens/defaultBlockSize, defaultBlockSize, 16)
		r.workers, handlers = append(r.workers, &prefiller{simulatedWorker: w, until: math.Inf(1)}), append(handlers, w)
	}
	r.placer = newFleet(tb, func(c *config.Disagg) { c.ContextServers.Router = router }, handlers...).Placer
	for _, f := range r.placer.following() {
		f.begin(tb.Context())
	}
	for _, line := range trace {
		r.advance(line.Milliseconds / 1000)
		r.send(line.prompt(), line.Milliseconds/1000)
	}
	r.advance(math.MaxFloat64)
	return r.result()
}

func (r *replay) send(ids []int32, now float64) {
	call := r.placer.Pick(Context, &Request{read: &prompt{ids: ids, sentIDs: true}})
	w := r.workers[call.position]
	w.queue = append(w.queue, queued{ids, call, now})
	r.sent += len(ids)
	if len(w.queue) == 1 {
		r.start(w, now)
	}
}

func (r *replay) start(w *prefiller, now float64) {
	var cached int
	cached, w.finish = w.begin(w.queue[0].prompt)
	work := len(w.queue[0].prompt) - cached
	w.computed += work
	w.until = now + float64(work)/r.speed
}

// advance ends the prefills that are due by a time. The router polls after each, as it does when live.
func (r *replay) advance(to float64) {
	for {
		w := slices.MinFunc(r.workers, func(a, b *prefiller) int { return cmp.Compare(a.until, b.until) })
		if w.until > to {
			return
		}
		now, done := w.until, w.queue[0]
		w.finish()
		done.call.End(true)
		if f, follows := done.call.tracker.(*follower); follows {
			if err := f.poll(r.tb.Context()); err != nil {
				r.tb.Fatal(err)
			}
		}
		r.waits = append(r.waits, now-done.arrival)
		w.queue, w.until = slices.Delete(w.queue, 0, 1), math.Inf(1)
		if len(w.queue) > 0 {
			r.start(w, now)
		}
	}
}

func (r *replay) result() (result replayResult) {
	var total, most int
	for _, w := range r.workers {
		total, most = total+w.computed, max(most, w.computed)
	}
	for _, wait := range r.waits {
		result.meanWait += wait / float64(len(r.waits))
	}
	slices.Sort(r.waits)
	result.p99Wait = r.waits[len(r.waits)*99/100]
	result.reuse, result.imbalance = 1-float64(total)/float64(r.sent), float64(most)*replayWorkers/float64(total)
	return result
}

// BenchmarkReplay gives the figures in docs/routing.md. They do not depend on the
// machine, so it also fails if least_work misses its targets.
func BenchmarkReplay(b *testing.B) {
	if *tracePath == "" {
		b.Skip("needs -mooncake")
	}
	trace := readTrace(b, *tracePath)
	later := config.DefaultRouter(config.RouterKVCacheAware)
	later.LoadCap, later.WeighsLoad = 1, true
	routers := []config.Router{later}
	for _, name := range []string{config.RouterKVCacheAware, config.RouterRoundRobin, config.RouterLoadBalancing, config.RouterConversation, config.RouterLeastWork} {
		routers = append(routers, config.DefaultRouter(name))
	}
	for _, cacheTokens := range []int{ampleTokens, ampleTokens / 10} {
		for _, speed := range replaySpeeds {
			for _, router := range routers {
				name := router.Type
				if router == later {
					name += "+load_cap"
				}
				b.Run(fmt.Sprintf("cache=%d/speed=%g/%s", cacheTokens, speed, name), func(b *testing.B) {
					var result replayResult
					for b.Loop() {
						result = runReplay(b, trace, router, cacheTokens, speed)
					}
					if router.Type == config.RouterLeastWork && cacheTokens == ampleTokens && (result.reuse < 0.95*bestReuse || result.imbalance > 1.25) {
						b.Errorf("too little reuse, or too uneven: %+v", result)
					}
					b.ReportMetric(0, "ns/op")
					b.ReportMetric(100*result.reuse, "%reused")
					b.ReportMetric(result.imbalance, "busiest/mean")
					b.ReportMetric(result.meanWait, "s-mean")
					b.ReportMetric(result.p99Wait, "s-p99")
				})
			}
		}
	}
}
