package worker

import (
	"encoding/json/v2"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"baton/internal/api"
	"baton/internal/telemetry"
	"baton/internal/text/reply"
	"baton/internal/text/tokenizer"
)

// BenchmarkGenerationPreprocessing reports the median time that a generation worker takes from the
// arrival of a harmony conversation of 30,000 tokens to having it in the engine, as /perf_metrics has both.
// The messages have the 4.4 bytes a token that English has in gpt-oss's vocabulary. The context worker is
// given ids from a vocabulary of that size, with five and six digits, in place of the tiny tokenizer's.
func BenchmarkGenerationPreprocessing(b *testing.B) {
	const tokens, turns, vocabulary = 30_000, 100, 201_088
	model := scriptOver(b, vocabulary, harmonyTemplate, tokens+8)
	model.cfg.KVCache.MaxTokens, model.cfg.ReturnPerfMetrics, model.cfg.PerfMetricsMaxRequests = 4*tokens, true, 1
	first, second := startWorker(b, model.cfg), startWorker(b, model.cfg)
	text := strings.Repeat("The runner carries the \"baton\" to the line, where the next one is already moving.\n", 16)
	var messages []fields
	for i := range turns {
		messages = append(messages, fields{"role": []string{"assistant", "user"}[i%2], "content": text})
	}
	random, ids := rand.New(rand.NewPCG(1, 1)), make([]int32, tokens)
	for i := range ids {
		ids[i] = 10_000 + random.Int32N(vocabulary-10_000)
	}
	ids = slices.Concat(ids[:tokens-1], must(tokenizer.Load(model.cfg.Model))(b).Encode(reply.Start, false)) // as a prompt leaves no message open
	request := withTools.with(fields{"model": "m", "messages": messages, "prompt_token_ids": ids, "max_tokens": 2, "ignore_eos": true})
	for _, form := range []string{"prompt_token_ids_b64", "prompt_token_ids"} {
		b.Run(form, func(b *testing.B) {
			var seconds []float64
			for b.Loop() {
				answer := first.read(first.open(request.with(contextOnly), ""))
				relayed := handOn(request, answer)
				if form == "prompt_token_ids_b64" { // as Baton's router sends it
					relayed["prompt_token_ids"], relayed[form], relayed["messages"] = nil, api.PackIDs(ids), []fields{}
				}
				response := second.call(http.MethodPost, string(api.Chat), string(must(json.Marshal(relayed))(b)), "")
				expect(b, "prompt tokens", second.outcomeOf(response).PromptTokens, tokens)
				expect(b, "hand-over", response.Header.Get(api.HandOverHeader), api.HandOverReceived)
				times := gjson.Get(second.get(telemetry.PerfMetricsPath), "0.perf_metrics.timing_metrics")
				seconds = append(seconds, times.Get("arrival_time").Num-times.Get("server_arrival_time").Num)
			}
			slices.Sort(seconds)
			b.ReportMetric(1e3*seconds[len(seconds)/2], "ms/preprocessing")
			b.ReportMetric(0, "ns/op") // which is mostly the context worker's
		})
	}
}
