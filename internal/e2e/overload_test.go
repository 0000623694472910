//go:build integration

package e2e

import (
	"bytes"
	"io"
	"math/rand/v2"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"baton/internal/api"
	"baton/internal/telemetry"
	"baton/internal/testmodel"
)

// attempt is one request of an open loop. Times count from when it was sent.
type attempt struct {
	sent, ended time.Duration // since the loop began
	first       time.Duration // until the status, which comes with the first token
	status      int
}

// overloadBodies are made ahead, since the load shares its cores with the servers. They are too many to stay cached.
var overloadBodies = sync.OnceValue(func() (bodies [][]byte) {
	for seed := range 4096 {
		bodies = append(bodies, mustMarshal(randomPrompt(seed, 1000).with(request{"model": "m", "max_tokens": 64}).streamed()))
	}
	return bodies
})

var (
	overloadClient = &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 64}}
	overloadSent   atomic.Int64
)

func (s server) attempt(began time.Time) attempt {
	bodies := overloadBodies()
	body, sent := bodies[int(overloadSent.Add(1))%len(bodies)], time.Since(began)
	response, err := overloadClient.Post(s.url+string(api.Completions), "application/json", bytes.NewReader(body))
	if err != nil {
		s.t.Error(err)
		return attempt{}
	}
	defer func() { _ = response.Body.Close() }()
	first := time.Since(began) - sent
	if _, err := io.Copy(io.Discard, response.Body); err != nil {
		s.t.Error(err)
	}
	return attempt{sent, time.Since(began), first, response.StatusCode}
}

// offer sends Poisson arrivals at a rate for a while.
func (s server) offer(rate float64, lasting time.Duration) (attempts []attempt) {
	var mu sync.Mutex
	var clients sync.WaitGroup
	began, random := time.Now(), rand.New(rand.NewPCG(uint64(rate*1000), 0))
	for due := time.Duration(0); due < lasting; due += time.Duration(random.ExpFloat64() / rate * float64(time.Second)) {
		time.Sleep(due - time.Since(began))
		clients.Go(func() {
			one := s.attempt(began)
			mu.Lock()
			defer mu.Unlock()
			attempts = append(attempts, one)
		})
	}
	clients.Wait()
	return attempts
}

// capacity is the requests a second of a closed loop that keeps both workers busy.
func (s server) capacity(lasting time.Duration) float64 {
	began, counts := time.Now(), make([]int, 12)
	var clients sync.WaitGroup
	for i := range counts {
		clients.Go(func() {
			for ; time.Since(began) < lasting; counts[i]++ {
				s.attempt(began)
			}
		})
	}
	clients.Wait()
	total := 0
	for _, count := range counts {
		total += count
	}
	return float64(total) / time.Since(began).Seconds()
}

// goodput counts the answers that ended between two times, and had begun within a second.
func goodput(attempts []attempt, from, to time.Duration) float64 {
	good := slices.DeleteFunc(slices.Clone(attempts), func(s attempt) bool {
		return s.status != http.StatusOK || s.first > time.Second || s.ended < from || s.ended > to
	})
	return float64(len(good)) / (to - from).Seconds()
}

func reportPercentiles(b *testing.B, name string, times []time.Duration) {
	if slices.Sort(times); len(times) == 0 {
		b.Fatalf("there is no %s", name)
	}
	b.ReportMetric(telemetry.Milliseconds(times[len(times)/2]), name+"-p50-ms")
	b.ReportMetric(telemetry.Milliseconds(times[len(times)*99/100]), name+"-p99-ms")
}

// BenchmarkOverload finds the capacity of a pair with default settings, and then offers it five times as much.
// The first seconds of that count as a burst, and are queued; "steady" is the time after them.
func BenchmarkOverload(b *testing.B) {
	const overload, steady = 18 * time.Second, 9 * time.Second
	model := testmodel.Dir(b, "llama")
	start := func() []string {
		return []string{startWorker(b, model, "kv_cache_config: {max_tokens: 32768}", "--threads", "1").address()}
	}
	router := startRouter(b, start(), start())
	var rounds []float64
	overloadBodies()
	for range 3 {
		rounds = append(rounds, router.capacity(4*time.Second))
	}
	b.Logf("requests a second in a closed loop: %.1f", rounds)
	capacity := slices.Max(rounds)

	var attempts []attempt
	var loop sync.WaitGroup
	loop.Go(func() { attempts = router.offer(5*capacity, overload) })
	for _, name := range []string{"router-MB-halfway", "router-MB-at-end"} {
		time.Sleep(overload / 2)
		b.ReportMetric(router.metric("process_resident_memory_bytes")/1e6, name)
	}
	loop.Wait()
	var refusals, starts []time.Duration
	for _, s := range attempts {
		if s.status == http.StatusTooManyRequests {
			refusals = append(refusals, s.first)
		} else if s.status != http.StatusOK {
			b.Errorf("status %d", s.status)
		} else if s.sent > steady {
			starts = append(starts, s.first)
		}
	}
	b.ReportMetric(capacity, "capacity/s")
	b.ReportMetric(goodput(attempts, steady, overload), "goodput-5x-steady/s")
	b.ReportMetric(goodput(attempts, 0, overload), "goodput-5x-whole/s")
	reportPercentiles(b, "refusal", refusals)
	reportPercentiles(b, "ttft", starts)
}

// BenchmarkResume kills a generation worker under eight streams, and gives the time from the
// router's finding that to each stream's next event, recomputing included, and the longest pause that a client saw.
func BenchmarkResume(b *testing.B) {
	const streams = 8
	model := testmodel.Dir(b, "llama")
	start := func() server { return startWorker(b, model, "", "--threads", "1") }
	doomed := start()
	router := startRouter(b, []string{start().address()}, []string{doomed.address(), start().address()})
	pauses := make([]time.Duration, 2*streams)
	var begun, clients sync.WaitGroup
	for i := range pauses {
		begun.Add(1)
		clients.Go(func() {
			response, err := router.post(b.Context(), randomPrompt(i, 500).with(request{"max_tokens": 1000, "logprobs": 0}).streamed())
			if begun.Done(); err != nil {
				b.Error(err)
				return
			}
			defer func() { _ = response.Body.Close() }()
			for buffer := make([]byte, 1<<16); err == nil; {
				waited := time.Now()
				_, err = response.Body.Read(buffer)
				pauses[i] = max(pauses[i], time.Since(waited))
			}
		})
	}
	begun.Wait()
	doomed.process.Kill()
	clients.Wait()
	router.expectMetric(resumes, streams)
	b.ReportMetric(1000*router.metric("baton_router_resume_seconds_sum")/streams, "resume-mean-ms")
	b.ReportMetric(telemetry.Milliseconds(slices.Max(pauses)), "longest-pause-ms")
}
