package worker

import (
	"encoding/json/v2"
	"fmt"
	"io"
	"math"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/tidwall/gjson"
	otlp "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	"google.golang.org/protobuf/proto"

	"baton/internal/api"
	"baton/internal/config"
	"baton/internal/telemetry"
)

// kvPerToken is the test model's 2 layers of 2 heads of 16 values, for K and V, in BF16.
const kvPerToken = 2 * 2 * 16 * 2 * 2

func startMeasured(t *testing.T, changes ...func(*config.Worker)) running {
	cfg := configure(t, "llama")
	cfg.ReturnPerfMetrics, cfg.PerfMetricsMaxRequests = true, 3
	for _, change := range changes {
		change(&cfg)
	}
	return startWorker(t, cfg)
}

// counting is a request for 12 tokens after a prompt of the ids from 10 on.
func counting(tokens int) fields {
	ids := make([]int, tokens)
	for i := range ids {
		ids[i] = 10 + i
	}
	return sampled.with(fields{"prompt": ids})
}

func (w running) list(path string) []gjson.Result {
	w.t.Helper()
	answer := gjson.Parse(w.get(path))
	if !answer.IsArray() {
		w.t.Fatalf("%s answers %s", path, answer.Raw)
	}
	return answer.Array()
}

func (w running) onlyEntry() gjson.Result {
	w.t.Helper()
	entries := w.list(telemetry.PerfMetricsPath)
	if len(entries) != 1 {
		w.t.Fatalf("want one entry, got %v", entries)
	}
	return entries[0]
}

// expectRising returns the named times of an entry.
func expectRising(t *testing.T, entry gjson.Result, names string) (times []float64) {
	t.Helper()
	for name := range strings.FieldsSeq(names) {
		times = append(times, entry.Get("perf_metrics.timing_metrics."+name).Num)
	}
	if times[0] <= 0 || !slices.IsSorted(times) {
		t.Errorf("%s do not rise: %s", names, entry.Raw)
	}
	return times
}

func expectNear(t *testing.T, what string, got, want, tolerance float64) {
	t.Helper()
	if math.Abs(got-want) > tolerance {
		t.Errorf("%s: got %f, want %f", what, got, want)
	}
}

func (w running) expectSeries(want map[string]string) {
	w.t.Helper()
	for series, value := range want {
		if name, labels, _ := strings.Cut(series, " "); strings.HasPrefix(name, "trtllm_") {
			all := append(strings.Fields(labels), `engine_type="baton"`, `model_name="llama"`)
			isBound := func(label string) int { return strings.Count(label, "le=") }
			slices.Sort(all)
			slices.SortStableFunc(all, func(a, b string) int { return isBound(a) - isBound(b) })
			series = name + "{" + strings.Join(all, ",") + "}"
		}
		expect(w.t, series, w.metric(series), value)
	}
}

func TestBothHalvesHaveEveryTimeInOrder(t *testing.T) {
	first, second := startMeasured(t), startMeasured(t)
	for _, request := range []fields{counting(40), counting(41).with(streaming), chatting("Hi").with(sampled), chatting("Ho").with(sampled).with(streaming)} {
		held := first.read(first.open(request.with(fields{"stream": nil, "stream_options": nil, "disaggregated_params": fields{"request_type": "context_only"}}), ""))
		response := second.open(handOn(request, held), "")
		second.outcomeOf(response)
		context, generation := first.onlyEntry(), second.onlyEntry()

		id := gjson.Get(held, "choices.0.disaggregated_params.ctx_request_id").Raw
		expectAll(t, "ids", []string{context.Get("ctx_request_id").Raw, generation.Get("ctx_request_id").Raw}, []string{id, id})
		before := expectRising(t, context, "server_arrival_time arrival_time first_scheduled_time first_token_time last_token_time server_first_token_time")
		expect(t, "the context worker's last token", before[4], before[3])
		expect(t, "the context worker's transfer", context.Get("perf_metrics.timing_metrics.kv_cache_transfer_start").Exists(), false)
		after := expectRising(t, generation, "server_arrival_time arrival_time kv_cache_transfer_start kv_cache_transfer_end first_scheduled_time first_token_time last_token_time")
		expectRising(t, generation, "first_token_time server_first_token_time")
		expect(t, "one half follows the other", before[5] <= after[0], true)
		expect(t, "steps", generation.Get("perf_metrics.last_iter").Int()-generation.Get("perf_metrics.first_iter").Int(), 11)

		told, err := telemetry.ParseTimeline(response.Header.Get(telemetry.TimelineHeader), time.Now())
		expect(t, "header", err, nil)
		expectNear(t, "the header's transfer end", told.TransferEnd.Sub(told.ServerArrival).Seconds(), after[3]-after[0], 1e-6)
		expect(t, "prompt", int64(told.PromptTokens), gjson.Get(held, "usage.prompt_tokens").Int())
		expect(t, "bytes told", told.KVBytes, int64(told.PromptTokens-told.CachedTokens)*kvPerToken)
		expect(t, "bytes", generation.Get("perf_metrics.timing_metrics.kv_cache_size").Int(), told.KVBytes)
	}
	second.expectSeries(map[string]string{`baton_kv_transfer_seconds_count{transport="tcp"}`: "4", `baton_worker_stage_seconds_count{stage="transfer"}`: "4"})
	first.awaitClean()
	first.expectSeries(map[string]string{`baton_kv_sent_bytes_total{transport="tcp"}`: second.metric(receivedBytes), "baton_kv_hold_seconds_count": "4"})
}

func TestGenerationFirstHalvesShareAnID(t *testing.T) {
	first, second := startMeasured(t), startMeasured(t)
	bothLegs(first, second, counting(40), fields{"disagg_request_id": 77}, first.endpoint(), "")
	expectAll(t, "ids", []int64{first.onlyEntry().Get("ctx_request_id").Int(), second.onlyEntry().Get("ctx_request_id").Int()}, []int64{77, 77})
}

func TestAFailedHandOverShowsAsPrefill(t *testing.T) {
	first, second := startMeasured(t), startMeasured(t)
	request := handOn(counting(40), first.whole(counting(40).with(contextOnly)).Raw)
	second.whole(request.with(fields{"prompt": []int{5, 6}})) // the hold is of another prompt
	entry := second.onlyEntry()
	expectRising(t, entry, "server_arrival_time arrival_time first_scheduled_time first_token_time last_token_time")
	expect(t, "a transfer", strings.Contains(entry.Raw, "kv_cache_transfer"), false)
	record := gjson.Get(second.get(telemetry.RequestsPath), "requests.0")
	expect(t, "recomputed", record.Get("recomputed").Bool() && record.Get("stages_ms.prefill").Num > 0, true)
}

func TestEntriesAreBoundedDrainedAndOffByDefault(t *testing.T) {
	w, plain := startMeasured(t), startLlama(t)
	for range 5 {
		w.whole(counting(70))
	}
	w.expectRefusal(counting(1).with(fields{"n": 0}), "n", "")
	// Of 70 tokens, two blocks are shared, and the start of the third is copied.
	expect(t, "entries", gjson.Get(w.get(telemetry.PerfMetricsPath), "[#.request_id,#.ctx_request_id,0.perf_metrics.kv_cache_metrics.@values,0.baton.cached_tokens]").Raw,
		"[[3,4,5],[],[3,1,3,0],69]")
	expect(t, "read again", w.get(telemetry.PerfMetricsPath), "[]")
	plain.header = http.Header{telemetry.ReturnMetricsHeader: {"1"}}
	expect(t, "headers when off", plain.open(counting(1), "").Header.Get(telemetry.ServerTimingHeader), "")
	expect(t, "when off", plain.get(telemetry.PerfMetricsPath)+plain.get(iterationsPath), "[][]")
}

func TestAnOffsetMovesEntriesButNotTheReading(t *testing.T) {
	w := startMeasured(t)
	for body, status := range map[string]int{`{"offset":-3600}`: 200, `{}`: 400, `{"offset":"1"}`: 400, `{"offset":1e300}`: 400, `[`: 400} {
		expect(t, body, w.call(http.MethodPost, telemetry.ClockPath, body, "").StatusCode, status)
	}
	before := gjson.Get(w.get(telemetry.ClockPath), "transmit_ts").Num
	w.whole(counting(1))
	after := gjson.Get(w.get(telemetry.ClockPath), "receive_ts").Num
	if at := w.onlyEntry().Get("perf_metrics.timing_metrics.arrival_time").Num + 3600; at < before || at > after {
		t.Errorf("the request came at %f less an hour, not between %f and %f", at, before, after)
	}
}

func TestServerTiming(t *testing.T) {
	w := startMeasured(t)
	expect(t, "unasked", w.open(counting(1), "").Header.Get(telemetry.ServerTimingHeader), "")
	w.onlyEntry()
	w.header = http.Header{telemetry.ReturnMetricsHeader: {"1"}}
	check := func(timing, startEnd string) {
		at := expectRising(t, w.onlyEntry(), "arrival_time first_scheduled_time first_token_time last_token_time")
		expect(t, "timing", timing, fmt.Sprintf("server_queue;dur=%f, server_ttft;dur=%f, server_e2e;dur=%f", 1000*(at[1]-at[0]), 1000*(at[2]-at[0]), 1000*(at[3]-at[0])))
		expect(t, "start and end", startEnd, fmt.Sprintf("server-start;ts=%f, server-end;ts=%f", at[0], at[3]))
	}
	header := w.open(counting(1), "").Header
	check(header.Get("Server-Timing"), header.Get("X-TRTLLM-Start-End-Time"))
	_, event, _ := strings.Cut(w.read(w.open(counting(1).with(streaming), "")), "data: [DONE]\n\nevent: trtllm.perf_metrics\ndata: ")
	check(gjson.Get(event, "Server-Timing").Str, gjson.Get(event, "X-TRTLLM-Start-End-Time").Str)
}

func TestRecordsAreAlwaysKeptAndAddUp(t *testing.T) {
	w := startLlama(t)
	for _, c := range []struct {
		request                    fields
		status, prompt, completion int
		stage                      telemetry.Stage
	}{
		{counting(5), 200, 5, 12, telemetry.StageDecode},
		{counting(6).with(streaming), 200, 6, 12, telemetry.StagePrefill},
		{counting(1).with(fields{"n": 0}), 400, 0, 0, telemetry.StageTokenize},
	} {
		response := w.open(c.request, "")
		w.read(response)
		var got telemetry.Requests
		for range 2 {
			expect(t, "read", json.Unmarshal([]byte(w.get(telemetry.RequestsPath+"?id="+response.Header.Get(api.RequestIDHeader))), &got), nil)
			if len(got.Requests) != 1 {
				t.Fatalf("got %+v", got)
			}
		}
		r, sum := got.Requests[0], 0.0
		for _, milliseconds := range r.Stages {
			sum += milliseconds
		}
		expectNear(t, "stages", sum, r.TTFT, 1e-6)
		expectAll(t, "record", []int{r.Status, r.PromptTokens, r.CompletionTokens}, []int{c.status, c.prompt, c.completion})
		expect(t, string(c.stage), r.Stages[c.stage] > 0, true)
	}
	expect(t, "limit", gjson.Get(w.get(telemetry.RequestsPath+"?limit=2"), "requests.#.status").Raw, "[200,400]")
	expect(t, "bad limit", w.call(http.MethodGet, telemetry.RequestsPath+"?limit=x", "", "").StatusCode, http.StatusBadRequest)
}

func TestSeriesHaveTheRightValues(t *testing.T) {
	w := startMeasured(t, func(cfg *config.Worker) { cfg.Histograms.E2E = config.Buckets{1e-9, 1234} })
	w.expectSeries(map[string]string{"trtllm_kv_cache_hit_rate": "0", "trtllm_kv_cache_utilization": "0", "trtllm_time_to_first_token_seconds_count": "0"})
	w.whole(counting(64))
	w.whole(counting(129))
	w.expectRefusal(counting(1).with(fields{"n": 0}), "n", "")
	entries, waited := w.list(telemetry.PerfMetricsPath), 0.0
	for _, entry := range entries {
		at := expectRising(t, entry, "arrival_time first_token_time")
		waited += at[1] - at[0]
	}
	sum, _ := strconv.ParseFloat(w.metric(`trtllm_time_to_first_token_seconds_sum{engine_type="baton",model_name="llama"}`), 64)
	expectNear(t, "time to first token", sum, waited, 2e-6)
	w.expectSeries(map[string]string{
		`trtllm_request_success_total finished_reason="length"`: "2", `trtllm_request_error_total http_code="400"`: "1",
		"trtllm_prompt_tokens_total": "193", "trtllm_prompt_cached_tokens_total": "64", "trtllm_generation_tokens_total": "24",
		"trtllm_kv_cache_reused_blocks_total": "2", "trtllm_kv_cache_missed_blocks_total": "5", "trtllm_kv_cache_hit_rate": fmt.Sprint(2.0 / 7),
		`trtllm_prefill_batch_tokens_bucket le="64"`: "1", `trtllm_prefill_batch_tokens_bucket le="128"`: "2", "trtllm_prefill_batch_tokens_sum": "129",
		`trtllm_prompt_cached_tokens_per_request_bucket le="0"`: "1", "trtllm_num_requests_completed_total": "2", "baton_steps_total": "24",
		`trtllm_e2e_request_latency_seconds_bucket le="1e-09"`: "0", `trtllm_e2e_request_latency_seconds_bucket le="1234"`: "2",
		`trtllm_time_per_output_token_seconds_bucket le="80"`: "2", "trtllm_max_num_tokens_runtime": "512",
		"trtllm_kv_cache_iter_reuse_rate": "0.4", "trtllm_kv_cache_gen_alloc_blocks_total": "1", "trtllm_kv_cache_intra_device_copy_bytes_total": "0",
	})
	w.whole(counting(128).with(contextOnly))
	w.awaitMetric(`trtllm_num_scheduled_requests{engine_type="baton",model_name="llama"}`, "0")
	w.expectSeries(map[string]string{"trtllm_kv_cache_utilization": fmt.Sprint(4.0 / 128), "baton_kv_holds": "1", "trtllm_kv_cache_iter_partial_reused_blocks_total": "1"})
	const labels = `{engine_type="baton",model_name="llama"}`
	size, _ := strconv.ParseFloat(w.metric("trtllm_cpu_memory_usage_bytes"+labels), 64)
	copied, _ := strconv.ParseFloat(w.metric("trtllm_kv_cache_intra_device_copy_bytes_total"+labels), 64)
	expect(t, "copied, as tokens of a cache of 4096", 4096*copied/size, 31)
}

func TestTokensPastAStopStringAreNotCounted(t *testing.T) {
	w := startLlama(t)
	request := counting(3).with(fields{"max_tokens": 200})
	text := []rune(w.whole(request).Get("choices.0.text").Str)
	stopped := w.whole(request.with(fields{"stop": string(text[:2])})).Get("usage.completion_tokens").Int()
	expect(t, "stopped early", stopped < 10, true)
	w.expectSeries(map[string]string{"trtllm_generation_tokens_total": fmt.Sprint(200 + stopped), `trtllm_request_success_total finished_reason="stop"`: "1"})
}

func TestIterationStatistics(t *testing.T) {
	w := startMeasured(t, func(cfg *config.Worker) {
		cfg.EnableIterPerfStats, cfg.EnableIterReqStats, cfg.MaxNumTokens, cfg.MaxStatsLen, cfg.RequestStatsMaxIterations = true, true, 32, 5, 4
	})
	w.whole(counting(40).with(fields{"max_tokens": 3}))
	steps := w.get(iterationsPath)
	for path, want := range map[string]string{
		"iter": "[1,2,3,4]", "numNewActiveRequests": "[1,0,0,0]", "numCompletedRequests": "[0,0,0,1]",
		"inflightBatchingStats.numCtxTokens": "[32,8,0,0]", "inflightBatchingStats.numGenRequests": "[0,0,1,1]",
		"kvCacheStats.usedNumBlocks": "[2,2,2,0]", "kvCacheStats.missedBlocks": "[0,2,2,2]", "kvCacheStats.allocNewBlocks": "[2,2,2,2]",
		"requestStats.0.contextPrefillPosition": "[32,40,40,40]", "requestStats.0.numGeneratedTokens": "[0,1,2,3]", "requestStats.0.scheduled": "[true,true,true,true]",
		"requestStats.0.stage": `["CONTEXT_IN_PROGRESS","GENERATION_IN_PROGRESS","GENERATION_IN_PROGRESS","GENERATION_COMPLETE"]`,
	} {
		expect(t, path, gjson.Get(steps, "#."+path).Raw, want)
	}
	expect(t, "read again", w.get(iterationsPath), "[]")
	w.whole(counting(1))
	expect(t, "bounded", gjson.Get(w.get(iterationsPath), "[#.iter,#.requestStats.0.id]").Raw, "[[12,13,14,15,16],[2,2,2,2]]")
}

func readLines(t *testing.T, pattern string) []string {
	t.Helper()
	paths, _ := filepath.Glob(pattern)
	if len(paths) != 1 {
		t.Fatalf("%s matches %v", pattern, paths)
	}
	data, err := os.ReadFile(paths[0])
	expect(t, "read", err, nil)
	return strings.Split(strings.TrimSuffix(string(data), "\n"), "\n")
}

func TestFiles(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "new")
	timed := func(cfg *config.Worker) { cfg.ReturnPerfMetrics, cfg.TransferTimesDir = false, dir }
	first, second := startMeasured(t, timed), startMeasured(t, timed, func(cfg *config.Worker) { cfg.PerfMetricsOutputDir = dir })
	second.whole(handOn(counting(40), first.whole(counting(40).with(contextOnly)).Raw))
	entry := second.onlyEntry()
	first.awaitClean()
	first.stop()
	second.stop()

	expectAll(t, "JSONL", readLines(t, dir+"/perf_metrics-server-*.jsonl"), []string{`{"version":1,` + entry.Raw[1:]})
	for _, name := range []string{"send", "recv"} {
		lines := readLines(t, dir+"/rank_0_"+name+".csv")
		if len(lines) != 2 || lines[0]+"\n" != transferHeading {
			t.Fatalf("%s: %q", name, lines)
		}
		row := gjson.Parse("[" + lines[1] + "]").Array()
		expect(t, "columns", len(row), strings.Count(lines[0], ",")+1)
		expect(t, "id", row[0].Raw, entry.Get("ctx_request_id").Raw)
		expectNear(t, "bytes, from time and bandwidth", row[7].Num/1e3*row[8].Num*1e9/8, 40*kvPerToken, 0.05*40*kvPerToken)
	}
}

func TestAFolderThatCannotBeMadeStopsStartUp(t *testing.T) {
	cfg := configure(t, "llama")
	cfg.PerfMetricsOutputDir = filepath.Join(cfg.Model, "config.json", "below")
	if err := Run(t.Context(), cfg, silent); !strings.Contains(fmt.Sprint(err), "perf_metrics_output_dir: ") {
		t.Errorf("got %v", err)
	}
}

func TestSpansContinueTheCallersTrace(t *testing.T) {
	var mu sync.Mutex
	var spans []string
	simulatedCollector := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		var batch otlp.ExportTraceServiceRequest
		body, _ := io.ReadAll(r.Body)
		expect(t, "decode", proto.Unmarshal(body, &batch), nil)
		expect(t, "prompt in a span", strings.Contains(string(body), "swordfish"), false)
		mu.Lock()
		defer mu.Unlock()
		for _, span := range batch.GetResourceSpans()[0].GetScopeSpans()[0].GetSpans() {
			spans = append(spans, fmt.Sprintf("%x %s", span.GetTraceId(), span.GetName()))
		}
	}))
	defer simulatedCollector.Close()
	t.Setenv("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "http/protobuf")
	w := startMeasured(t, func(cfg *config.Worker) { cfg.OTLPTracesEndpoint = simulatedCollector.URL })
	const trace = "0123456789abcdef0123456789abcdef"
	w.header = http.Header{"Traceparent": {"00-" + trace + "-0123456789abcdef-01"}}
	w.whole(sampled.with(fields{"prompt": "swordfish"}))
	w.stop()
	mu.Lock()
	defer mu.Unlock()
	expect(t, "spans", strings.ReplaceAll(strings.Join(spans, ","), trace+" ", ""), "preprocess,queue,first_token,decode,POST /v1/completions")
}
