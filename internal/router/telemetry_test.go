package router

import (
	"context"
	"encoding/json/v2"
	"fmt"
	"log/slog"
	"math"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"baton/internal/access"
	"baton/internal/api"
	"baton/internal/telemetry"
)

func (r running) lastRecord() telemetry.Request {
	r.t.Helper()
	var kept telemetry.Requests
	if err := json.Unmarshal([]byte(r.get(telemetry.RequestsPath+"?limit=1")), &kept); err != nil || len(kept.Requests) != 1 {
		r.t.Fatalf("got %+v, %v", kept, err)
	}
	return kept.Requests[0]
}

func TestForeignWorkersAndRetriesHaveStagesOfTheirOwn(t *testing.T) {
	r, _, _ := startPair(t, foreign, inTurn(resetting, holding), answering(http.StatusOK, chunk+": ping\n\n"+chunk+chunk+done), withRetries(1))
	response := r.stream(api.Completions, streamed)
	r.rest(response)
	record := r.lastRecord()
	expect(t, "id", record.ID, response.Header.Get(api.RequestIDHeader))
	expect(t, "retries, prompt and cached tokens", [3]int{record.Retries, record.PromptTokens, record.CachedTokens}, [3]int{1, 2, 1})
	expect(t, "the pause is the retry's", record.Stages[telemetry.StageRetry] >= 50, true)
	expect(t, "both calls are stages", record.Stages[telemetry.StageContextCall] > 0 && record.Stages[telemetry.StageGenerationCall] > 0, true)
	// The three chunks came in one write.
	r.expectMetric("gen_first_token_latency_seconds_count", 1)
	r.expectMetric("gen_per_token_latency_seconds_count", 2)
	r.expectMetric("baton_router_ttft_seconds_count", 1)
}

func TestFailuresAreRecorded(t *testing.T) {
	r, _, _ := startPair(t, foreign, holding, answering(http.StatusOK, chunk))
	for body, want := range map[string]int{streamed: http.StatusBadGateway, "{": http.StatusBadRequest} {
		r.post(api.Completions, body)
		expect(t, "status of "+body, r.lastRecord().Status, want)
	}
	expect(t, "an unknown route has an id", r.stream("/nowhere", "").Header.Get(api.RequestIDHeader) != "", true)
	expect(t, "a bad limit", gjson.Get(r.get(telemetry.RequestsPath+"?limit=x"), "error.param").Str, "limit")
	expect(t, "/perf_metrics when off", r.get(telemetry.PerfMetricsPath), "[]")
}

// simulatedSkewedWorker is a TensorRT-LLM whose clock is an hour ahead. Like the real
// one, it adds the latest offset to an entry when that is read.
type simulatedSkewedWorker struct {
	*httptest.Server
	offset  telemetry.Clock
	arrival atomic.Pointer[float64]
}

func newSimulatedSkewedWorker(t *testing.T, answer string) *simulatedSkewedWorker {
	s, mux := &simulatedSkewedWorker{}, http.NewServeMux()
	now := func() float64 { return telemetry.SteadySeconds(time.Now()) + 3600 }
	mux.HandleFunc("GET "+api.HealthPath, func(http.ResponseWriter, *http.Request) {})
	mux.HandleFunc("GET "+telemetry.ClockPath, func(w http.ResponseWriter, _ *http.Request) {
		write(w, fmt.Sprintf(`{"receive_ts":%f,"transmit_ts":%f}`, now(), now()))
	})
	mux.HandleFunc("POST "+telemetry.ClockPath, func(_ http.ResponseWriter, r *http.Request) { s.offset.SetOffset(gjson.Get(bodyOf(r), "offset").Num) })
	mux.HandleFunc("POST "+string(api.Completions), func(w http.ResponseWriter, _ *http.Request) {
		s.arrival.Store(new(now()))
		write(w, answer)
	})
	mux.HandleFunc("GET "+telemetry.PerfMetricsPath, func(w http.ResponseWriter, _ *http.Request) {
		write(w, `[7,`+foreignHalf(16778315512086529, *s.arrival.Load()+s.offset.Offset())+`]`)
	})
	s.Server = httptest.NewServer(mux)
	t.Cleanup(s.Close)
	return s
}

func foreignHalf(contextID int64, arrival float64) string {
	return fmt.Sprintf(`{"ctx_request_id":%d,"time_breakdown_metrics":{"a":1},"perf_metrics":{"timing_metrics":{"arrival_time":%f}}}`, contextID, arrival)
}

func TestABadWorkerCostsOnlyItsOwnEntries(t *testing.T) {
	t.Parallel()
	first, second := newSimulatedSkewedWorker(t, held), newSimulatedSkewedWorker(t, `{"choices":[]}`)
	bad := func(perfMetrics http.HandlerFunc) string {
		worker := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == telemetry.PerfMetricsPath {
				perfMetrics(w, r)
			}
		}))
		t.Cleanup(worker.Close)
		return worker.Listener.Addr().String()
	}
	cfg := configure(first.Listener.Addr().String(), second.Listener.Addr().String(), bad(stalling("[")), bad(answering(http.StatusOK, "<html>")), bad(resetting))
	cfg.PerfMetricsMaxRequests = 10
	r := start(t, cfg)
	r.post(api.Completions, plain)
	first.offset.SetOffset(500) // as another router would

	entries := gjson.Parse(r.get(telemetry.PerfMetricsPath)).Array()
	if len(entries) != 1 {
		t.Fatalf("got %v", entries)
	}
	for _, name := range []string{"ctx_perf_metrics", "gen_perf_metrics"} {
		half := entries[0].Get(name)
		apart := half.Get("perf_metrics.timing_metrics.arrival_time").Num - entries[0].Get("disagg_server_arrival_time").Num
		if math.Abs(apart) > patience.Seconds() || half.Get("time_breakdown_metrics.a").Num != 1 {
			t.Errorf("%s is not whole, or not on the router's clock: %s", name, entries[0])
		}
	}
	r.expectMetric("baton_router_perf_metrics_failures_total", 1)
}

func TestTheHandshakeFollowsAClockThatMoves(t *testing.T) {
	var lead atomic.Int64
	posted := make(chan float64)
	peer := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodGet {
			now := telemetry.SteadySeconds(time.Now()) + float64(lead.Add(1000))
			write(w, fmt.Sprintf(`{"receive_ts":%f,"transmit_ts":%[1]f}`, now))
			return
		}
		select {
		case posted <- gjson.Get(bodyOf(r), "offset").Num:
		case <-r.Context().Done():
		}
	}))
	defer peer.Close()
	r := &router{client: newClient(new(access.Guard), patience), log: slog.Default()}
	defer r.client.close()
	ctx, cancel := context.WithCancel(t.Context())
	var following sync.WaitGroup
	defer following.Wait()
	defer cancel()
	following.Go(func() {
		r.followClock(ctx, newWorker(peer.Listener.Addr().String(), func() {}), time.Millisecond)
	})
	if first, second := receive(t, posted), receive(t, posted); first > -900 || second > first-900 {
		t.Errorf("the offsets are %g and %g, of a clock that gains 1000 s at each reading", first, second)
	}
}

func TestANoisyClockSampleReplacesOnlyAWrongOne(t *testing.T) {
	old := &clockSample{lead: 10, delay: 0.001}
	for sample, want := range map[clockSample]bool{{10.0001, 0.002}: true, {10.01, 0.1}: false, {11, 0.1}: true} {
		expect(t, fmt.Sprint(sample), sample.improves(old), want)
	}
}
