//go:build integration

package e2e

import (
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tidwall/gjson"
)

func TestIntegrationTheRealModelWritesValidJSON(t *testing.T) {
	const wanted, atOnce = 30, 8
	lines := strings.Split(strings.TrimSpace(readFile(t, filepath.Join(checkout, "../shared/schemas/jsonschemabench-300.jsonl"))), "\n")
	context, generation := startWorker(t, realModel, "", "--threads", "1"), startWorker(t, realModel, "", "--threads", "1")
	router := startRouter(t, []string{context.address()}, []string{generation.address()})

	var asked, finished atomic.Int64
	var clients sync.WaitGroup
	for range atOnce {
		clients.Go(func() {
			for finished.Load() < wanted && asked.Load() < int64(len(lines)-atOnce) {
				// The file is in order of source, and this stride visits each of its lines once.
				i := int(asked.Add(1)) * 37 % len(lines)
				if writesValidJSON(router, gjson.Parse(lines[i]), i) {
					finished.Add(1)
				}
			}
		})
	}
	clients.Wait()
	if t.Logf("%d of %d outputs finished", finished.Load(), asked.Load()); finished.Load() < wanted {
		t.Errorf("want %d", wanted)
	}
	expectHandedOver(generation)
}

// closers favours the real model's tokens for ", ] and }, since it rambles wherever a schema lets it.
var closers = map[string]int{"18": 5, "77": 7, "109": 9}

// writesValidJSON says whether an output finished. One that does must be valid.
func writesValidJSON(router server, entry gjson.Result, seed int) bool {
	name, schema := entry.Get("name").Str, entry.Get("schema").Raw
	got, err := router.ask(chat("Write JSON.").with(withSchema(schema)).with(request{"seed": seed, "max_tokens": 80, "logit_bias": closers}))
	if err != nil && !strings.Contains(err.Error(), "is not a format") {
		router.t.Errorf("%s: %v", name, err)
	}
	if got.Finish != "stop" {
		return false
	}
	if err := validate(schema, got.Text); err != nil {
		router.t.Errorf("%s: %s: %v", name, got.Text, err)
	}
	return true
}

// BenchmarkStructuredDecoding has the real model write as many tokens with a schema as without, by turns. Each
// schema is new to the worker, so its compiling and all of its masks count. The cost is the median over the turns.
func BenchmarkStructuredDecoding(b *testing.B) {
	const tokens = 64
	worker := startWorker(b, realModel, "")
	free := chat("List some people as JSON.").with(request{"temperature": 0.7, "max_tokens": tokens, "min_tokens": tokens})
	people := func() request {
		return free.with(withSchema(`{"$comment":"` + time.Now().String() + `","type":"array","minItems":100,"items":{"type":"object","required":["name","age","tags"],
			"properties":{"name":{"type":"string"},"age":{"type":"integer","minimum":0},"tags":{"type":"array","items":{"type":"string","maxLength":20}}}}}`))
	}
	worker.mustAsk(people())
	for name, streams := range map[string]int{"1 stream": 1, "8 streams": 8} {
		b.Run(name, func(b *testing.B) {
			var freeRates, rates, costs []float64
			rate := func(r request) float64 {
				began := time.Now()
				return float64(worker.mustAsk(r.with(request{"n": streams, "seed": len(rates)})).CompletionTokens) / time.Since(began).Seconds()
			}
			for b.Loop() {
				without, with := rate(free), rate(people())
				freeRates, rates, costs = append(freeRates, without), append(rates, with), append(costs, 100*(1-with/without))
			}
			for unit, values := range map[string][]float64{"free-tokens/s": freeRates, "tokens/s": rates, "%cost": costs} {
				b.ReportMetric(slices.Sorted(slices.Values(values))[len(values)/2], unit)
			}
		})
	}
}
