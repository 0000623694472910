package e2e

import (
	"context"
	"encoding/json/v2"
	"fmt"
	"io"
	"math"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"baton/internal/api"
	"baton/internal/telemetry"
	"baton/internal/testmodel"
	"baton/internal/transfer/transfertest"
)

const (
	keepsMetrics = "return_perf_metrics: true\nperf_metrics_max_requests: 100\n"
	overTCP      = "\ncache_transceiver_config: {backend: TCP}"
	hour         = 3600.0
	// injected is the delay that a test puts into one stage.
	injected = 250 * time.Millisecond
)

// call may be used from any goroutine.
func (s server) call(method, path, body string) []byte {
	call, _ := http.NewRequest(method, s.url+path, strings.NewReader(body))
	response, err := http.DefaultClient.Do(call)
	if err != nil {
		s.t.Error(err)
		return nil
	}
	defer func() { _ = response.Body.Close() }()
	answer, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode/100 != 2 {
		s.t.Errorf("%s %s: %d %s %v", method, path, response.StatusCode, answer, err)
	}
	return answer
}

func getJSON[T any](s server, path string) (value T) {
	s.t.Helper()
	if err := json.Unmarshal(s.call(http.MethodGet, path, ""), &value); err != nil {
		s.t.Fatal(err)
	}
	return value
}

// observed is a response, with the router's records of it.
type observed struct {
	header  http.Header
	body    string
	records []telemetry.Request
}

// observe sends r, and checks that each record's stages sum to a TTFT that the client's own clock allows.
func (s server) observe(r request) observed {
	s.t.Helper()
	sent := time.Now()
	response, err := s.post(s.t.Context(), r)
	if err != nil {
		s.t.Fatal(err)
	}
	took := telemetry.Milliseconds(time.Since(sent))
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(response.Body)
	id := response.Header.Get(api.RequestIDHeader)
	records := getJSON[telemetry.Requests](s, telemetry.RequestsPath+"?id="+id).Requests
	if err != nil || len(records) == 0 {
		s.t.Fatalf("request %q has no record (%v): %s", id, err, body)
	}
	for _, record := range records {
		expectSum(s.t, record, record.TTFT)
		if record.TTFT > took || record.Total < record.TTFT || record.Status != response.StatusCode {
			s.t.Errorf("the client had a %d after %g ms, but the record is %+v", response.StatusCode, took, record)
		}
	}
	return observed{response.Header, string(body), records}
}

func expectSum(t testing.TB, record telemetry.Request, ttft float64) {
	t.Helper()
	sum := 0.0
	for _, milliseconds := range record.Stages {
		sum += milliseconds
	}
	if math.Abs(sum-ttft) > 1 || ttft <= 0 {
		t.Errorf("the stages sum to %g ms, not %g: %v", sum, ttft, record.Stages)
	}
}

// joinedEntry reads /perf_metrics until it has an entry, which must be the only one.
func (s server) joinedEntry() telemetry.RouterEntry {
	s.t.Helper()
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); time.Sleep(2 * time.Millisecond) {
		// Requests that were sent straight to a worker come out too, as one half.
		entries := slices.DeleteFunc(getJSON[[]telemetry.RouterEntry](s, telemetry.PerfMetricsPath), func(e telemetry.RouterEntry) bool {
			return e.Context == nil || e.Generation == nil
		})
		if len(entries) > 1 {
			s.t.Fatalf("%d entries for one request", len(entries))
		} else if len(entries) == 1 {
			return entries[0]
		}
	}
	s.t.Fatal("no joined entry came")
	panic("unreachable")
}

func TestJoinedTimesRiseInOrder(t *testing.T) {
	c := startMeddled(t, testmodel.Dir(t, "llama"), "")
	forms := slices.Concat(randomPrompt(1, 70).forms(), chat("Hello").forms())
	for i, r := range slices.Concat(forms, forms) {
		if i == len(forms) { // as another router would, whose clock is far from this one's
			c.context.call(http.MethodPost, telemetry.ClockPath, `{"offset":3600}`)
			c.generation.call(http.MethodPost, telemetry.ClockPath, `{"offset":-7200}`)
		}
		record := c.router.observe(r.with(request{"max_tokens": 4, "ignore_eos": true})).records[0]
		e := c.router.joinedEntry()
		first, second := e.Context.Metrics.Timing, e.Generation.Metrics.Timing
		times := []float64{
			e.Arrival, first.ServerArrival, first.Arrival, first.FirstScheduled, first.FirstToken, first.LastToken,
			second.ServerArrival, second.Arrival, second.TransferStart, second.TransferEnd, second.FirstScheduled, second.FirstToken, second.LastToken,
		}
		if !slices.IsSorted(times) || first.LastToken-first.FirstToken > 0.001 || e.FirstToken < second.FirstToken {
			t.Errorf("request %d: the times are %.6f, and the router's first token %.6f", i, times, e.FirstToken)
		}
		if joined := e.Request(); e.Context.ContextID != e.Generation.ContextID || joined.ID != record.ID || joined.KVBytes != record.KVBytes {
			t.Errorf("the entry gives %+v, but the record is %+v", joined, record)
		}
		expectSum(t, e.Request(), record.TTFT)
	}
}

func TestEveryFlowIsRecorded(t *testing.T) {
	model := testmodel.Dir(t, "llama")
	first, second := startWorker(t, model, ""), startWorker(t, model, "")
	contexts, generations := []string{first.address()}, []string{second.address()}
	usual, cached := startRouter(t, contexts, generations), startRouter(t, contexts, generations, conditional)
	prompt := func(seed int) request { return randomPrompt(seed, 100).with(request{"max_tokens": 3}) }
	cached.mustAsk(prompt(5))
	cached.await(knownBlocks(second), positive)
	for _, c := range []struct {
		router    server
		r         request
		flow      telemetry.Flow
		generated int
		has       telemetry.Stage
	}{
		{cached, prompt(5), telemetry.FlowConditional, 3, telemetry.StagePrefill},
		{usual, prompt(1), telemetry.FlowContextFirst, 3, telemetry.StageTransfer},
		{usual, prompt(2).with(request{"stop_token_ids": everyToken(), "ignore_eos": false}), telemetry.FlowContextOnly, 1, telemetry.StagePrefill},
		{startRouter(t, contexts, generations, routerYAML{top: generationFirst}), prompt(3), telemetry.FlowGenerationFirst, 3, telemetry.StagePrefill},
		{startRouter(t, generations, generations), prompt(4), telemetry.FlowAggregated, 3, telemetry.StagePrefill},
	} {
		for _, r := range c.r.forms() {
			got := c.router.observe(r)
			record := got.records[0]
			if record.Flow != c.flow || record.PromptTokens != 100 || record.CompletionTokens != c.generated || record.Stages[c.has] == 0 ||
				record.Streamed != (r["stream"] == true) || !strings.Contains(got.body, record.ID) {
				t.Errorf("%s: got %+v", c.flow, record)
			}
		}
	}
	predicted, actual := cached.metric("baton_router_predicted_cached_tokens_total"), cached.metric("baton_router_actual_cached_tokens_total")
	if right := cached.metric(`baton_router_cache_predictions_total{outcome="right"}`); predicted != 2*96 || actual != 2*99 || right != 3 {
		t.Errorf("%g tokens predicted, %g cached, and %g predictions right", predicted, actual, right)
	}

	if list := usual.observe(request{"prompt": []string{"one", "two"}, "max_tokens": 2}).records; len(list) != 2 || list[0].PromptIndex+list[1].PromptIndex != 1 {
		t.Errorf("a list of two has the records %+v", list)
	}
	if refused := usual.observe(randomPrompt(1, 3000)).records[0]; refused.Status != http.StatusBadRequest || refused.ContextWorker != first.address() {
		t.Errorf("a refusal has the record %+v", refused)
	}
	workers := getJSON[telemetry.Workers](usual, telemetry.WorkersPath).Workers
	if len(workers) != 2 || !workers[1].Up || workers[1].Role != "generation" || workers[1].CacheUse == nil {
		t.Errorf("the workers are %+v", workers)
	}
}

func everyToken() (ids []int) {
	for id := range 384 {
		ids = append(ids, id)
	}
	return ids
}

func TestTimesReachTheClientAndTheFile(t *testing.T) {
	dir, model := t.TempDir(), testmodel.Dir(t, "llama")
	router := startRouter(t, []string{startWorker(t, model, keepsMetrics).address()}, []string{startWorker(t, model, keepsMetrics).address()},
		routerYAML{top: fmt.Sprintf("perf_metrics_output_dir: %q", dir)})
	r := randomPrompt(1, 70).with(request{"max_tokens": 3})
	if got := router.observe(r); got.header.Get(telemetry.ServerTimingHeader) != "" {
		t.Error("times were sent to a client that did not ask")
	}
	asking := router.withHeader(http.Header{telemetry.ReturnMetricsHeader: {"1"}})
	_, closing, _ := strings.Cut(asking.observe(r.streamed()).body, "data: [DONE]\n\nevent: trtllm.perf_metrics\ndata: ")
	for _, items := range []string{asking.observe(r).header.Get(telemetry.ServerTimingHeader), gjson.Get(closing, telemetry.ServerTimingHeader).Str} {
		for _, name := range []string{"disagg_queue", "disagg_ttft", "disagg_e2e", "ctx_queue", "ctx_ttft", "gen_kv_transfer", "gen_e2e", "baton_prefill"} {
			if strings.Count(items, name+";dur=") != 1 {
				t.Errorf("want %s once in %q", name, items)
			}
		}
	}
	router.process.Stop()
	files, _ := filepath.Glob(filepath.Join(dir, "*.jsonl"))
	if len(files) != 1 {
		t.Fatalf("the files are %v", files)
	}
	lines, err := os.ReadFile(files[0])
	if whole := gjson.GetBytes(lines, "..#.gen_perf_metrics.ctx_request_id").Array(); err != nil || len(whole) != 3 {
		t.Errorf("want three entries (%v) in %s", err, lines)
	}
}

var sample = regexp.MustCompile(`(?m)^([^#\s].*) (\S+)$`)

// watchSeries scrapes s until ctx ends. Nothing may be negative, and no counter may fall.
func watchSeries(ctx context.Context, s server) {
	latest := map[string]float64{}
	for ; ctx.Err() == nil; time.Sleep(5 * time.Millisecond) {
		for _, match := range sample.FindAllStringSubmatch(string(s.call(http.MethodGet, api.MetricsPath, "")), -1) {
			series := match[1]
			name, _, _ := strings.Cut(series, "{")
			value, err := strconv.ParseFloat(match[2], 64)
			rises := slices.Contains([]string{"total", "count", "sum", "bucket"}, name[strings.LastIndex(name, "_")+1:])
			if err != nil || math.IsNaN(value) || value < 0 && !strings.Contains(name, "clock_offset") || rises && value < latest[series] {
				s.t.Errorf("%s went from %g to %s", series, latest[series], match[2])
			}
			latest[series] = value
		}
	}
}

// L1: preemptions, failed transfers and cancellations are mixed while every server is scraped.
func TestL1_MetricsStayTrueUnderFaults(t *testing.T) {
	c := startMeddled(t, testmodel.Dir(t, "llama"), "enable_iter_perf_stats: true\nkv_cache_config: {max_tokens: 512}\n"+
		"scheduler_config: {capacity_scheduler_policy: MAX_UTILIZATION}")
	var calls atomic.Int64
	cut := throughRelay(t, 4000, transfertest.Cut)
	everyThird := tampering(func(r *http.Request) func() {
		if calls.Add(1)%3 == 0 {
			return cut(r)
		}
		return nil
	})
	c.toGeneration.tamper.Store(&everyThird)
	scraping, stop := context.WithCancel(t.Context())
	var scrapers, clients sync.WaitGroup
	defer scrapers.Wait()
	defer stop()
	for _, s := range []server{c.router, c.context, c.generation} {
		scrapers.Go(func() { watchSeries(scraping, s) })
	}
	var promptTokens, completionTokens atomic.Int64
	complete := func(seed int) {
		got, err := c.router.ask(randomPrompt(seed, 70).with(request{"max_tokens": 300}).forms()[seed%2])
		if err != nil {
			t.Error(err)
		}
		promptTokens.Add(got.PromptTokens)
		completionTokens.Add(got.CompletionTokens)
	}
	for seed := range 12 {
		clients.Go(func() { complete(seed) })
	}
	clients.Wait()
	c.generation.await(generatedTokens, exactly(float64(completionTokens.Load())))
	c.context.await("trtllm_prompt_tokens_total", exactly(float64(promptTokens.Load())))

	for seed := range 12 {
		clients.Go(func() { complete(100 + seed) })
		clients.Go(func() {
			ctx, cancel := context.WithTimeout(t.Context(), time.Duration(1+seed*seed)*time.Millisecond)
			defer cancel()
			_, _ = c.router.read(ctx, randomPrompt(200+seed, 70).with(request{"max_tokens": 400}).forms()[seed%2]) // it is meant to be cut off
		})
	}
	clients.Wait()
	c.toGeneration.tamper.Store(nil)
	c.expectClean()
	records := getJSON[telemetry.Requests](c.router, telemetry.RequestsPath).Requests
	recorded := int64(0)
	for _, record := range records {
		expectSum(t, record, record.TTFT)
		recorded += int64(record.CompletionTokens)
	}
	if generated := c.generation.metric(generatedTokens); recorded < completionTokens.Load() || generated < float64(recorded) {
		t.Errorf("clients got %d tokens, the records have %d, and the worker counts %g", completionTokens.Load(), recorded, generated)
	}
	if c.generation.metric("baton_preemptions_total") == 0 || !slices.ContainsFunc(records, func(r telemetry.Request) bool { return r.Recomputed }) {
		t.Error("there was no preemption, or no failed transfer")
	}
}
