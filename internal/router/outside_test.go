package router

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"baton/internal/api"
	"baton/internal/config"
	"baton/internal/report"
	"baton/internal/telemetry"
	"baton/internal/ui"
)

// simulatedSilentEngine is a worker of vLLM or SGLang that counts no cached tokens, and has a quarter of its KV in use.
func simulatedSilentEngine(t *testing.T, engine string) string {
	const answer = `{"choices":[{"index":0,"text":"a","finish_reason":"length"}],"usage":{"prompt_tokens":5,"completion_tokens":1}}`
	worker := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case api.HealthPath:
		case api.ModelsPath:
			write(w, fmt.Sprintf(`{"data":[{"id":"m","owned_by":%q}]}`, engine))
		case "/metrics":
			write(w, fmt.Sprintf("%s:num_requests_running 0\n%[1]s:kv_cache_usage_perc 0.25\n%[1]s:num_running_reqs 0\n%[1]s:token_usage 0.25\n", engine))
		case string(api.Completions):
			if gjson.Get(bodyOf(r), "stream").Bool() {
				write(w, "data: "+answer+"\n\n"+done)
			} else {
				write(w, answer)
			}
		case telemetry.PerfMetricsPath, telemetry.ClockPath:
			t.Errorf("%s was asked for %s, which it does not have", engine, r.URL.Path)
		default:
			http.NotFound(w, r)
		}
	}))
	t.Cleanup(worker.Close)
	return worker.Listener.Addr().String()
}

func TestOtherEnginesAreShownFromOutside(t *testing.T) {
	for engine, name := range map[string]string{config.DialectVLLM: "vLLM", config.DialectSGLang: "SGLang"} {
		t.Run(engine, func(t *testing.T) {
			cfg := configure(simulatedSilentEngine(t, engine), simulatedSilentEngine(t, engine))
			cfg.Dialect, cfg.PerfMetricsMaxRequests = engine, 10
			cfg.ContextServers.BootstrapPorts = []int{8998}
			r := start(t, cfg)
			r.post(api.Completions, streamed)
			r.post(api.Completions, plain)
			record := r.lastRecord()
			expect(t, "engine", record.Engine, engine)
			expect(t, "prompt tokens, whose cached share is untold", record.PromptTokens == 5 && record.CachedUntold, true)
			expect(t, "only calls are stages", record.Stages[telemetry.StageContextCall] > 0 && record.Stages[telemetry.StagePrefill] == 0, true)
			r.expectMetric("baton_router_ttft_seconds_count", 1) // the unstreamed answer's is not known

			entries := r.get(telemetry.PerfMetricsPath)
			expect(t, "entries, at once and without halves", gjson.Get(entries, "[#.ctx_perf_metrics,#.gen_perf_metrics]").Raw, "[[null,null],[null,null]]")
			source, err := report.Parse("saved", []byte(entries))
			if err != nil {
				t.Fatal(err)
			}
			explained, err := report.Explain(report.Runs([]report.Source{source}), record.ID)
			if err != nil || !strings.Contains(explained, name+" workers seen from outside, 5 prompt tokens, 1 generated") || strings.Contains(explained, "return_perf_metrics") {
				t.Errorf("got %v:\n%s", err, explained)
			}

			expect(t, "the page owns up", strings.Contains(r.get(ui.Path), "Not streamed: 1."), true)
			expect(t, "cache use", gjson.Get(r.get(telemetry.WorkersPath), "workers.0.cache_use").Num, 0.25)
		})
	}
}
