package worker

import (
	"encoding/json/v2"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"baton/internal/api"
	"baton/internal/telemetry"
)

// BenchmarkGenerationPreprocessing reports the median time that a generation worker takes from the
// arrival of a harmony conversation of 30,000 tokens to having it in the engine, as /perf_metrics has both.
// The messages have the 4.4 bytes a token that English has in gpt-oss's vocabulary.
func BenchmarkGenerationPreprocessing(b *testing.B) {
	const tokens, turns = 30_000, 100
	model := script(b, harmonyTemplate, tokens+8)
	model.cfg.KVCache.MaxTokens, model.cfg.ReturnPerfMetrics, model.cfg.PerfMetricsMaxRequests = 4*tokens, true, 1
	first, second := startWorker(b, model.cfg), startWorker(b, model.cfg)
	text := strings.Repeat("The runner carries the \"baton\" to the line, where the next one is already moving.\n", 16)
	var messages []fields
	for i := range turns {
		messages = append(messages, fields{"role": []string{"assistant", "user"}[i%2], "content": text})
	}
	request := withTools.with(fields{"model": "m", "messages": messages, "truncate_prompt_tokens": tokens, "max_tokens": 2, "ignore_eos": true})
	for _, form := range []string{"prompt_token_ids_b64", "prompt_token_ids"} {
		b.Run(form, func(b *testing.B) {
			var seconds []float64
			for b.Loop() {
				answer := first.read(first.open(request.with(contextOnly), ""))
				relayed := handOn(request, answer)
				if form == "prompt_token_ids_b64" {
					var ids []int32
					must(0, json.Unmarshal([]byte(gjson.Get(answer, "prompt_token_ids").Raw), &ids))(b)
					relayed["prompt_token_ids"], relayed[form] = nil, api.PackIDs(ids)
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
