package router

import (
	"context"
	"net/http"
	"regexp"
	"strconv"
	"sync"
	"time"

	"baton/internal/api"
	"baton/internal/router/failover"
	"baton/internal/telemetry"
)

const (
	// keptRecords is how many of the latest requests can always be looked up.
	keptRecords     = 4096
	cacheUseTimeout = time.Second
)

func (r *router) serveRequests(w http.ResponseWriter, request *http.Request) {
	selected, ok := telemetry.SelectRequests(r.records.Snapshot(), request.URL.Query())
	if !ok {
		api.WriteError(w, api.Invalid("limit", "must be a whole number above 0"))
		return
	}
	_ = api.WriteJSON(w, http.StatusOK, selected) // fails only if the client has gone
}

func (r *router) serveWorkers(w http.ResponseWriter, request *http.Request) {
	workers := telemetry.Workers{Version: telemetry.RecordsVersion, Workers: r.workerStates(request.Context())}
	_ = api.WriteJSON(w, http.StatusOK, workers) // fails only if the client has gone
}

func (r *router) workerStates(ctx context.Context) []telemetry.WorkerState {
	ctx, cancel := context.WithTimeout(ctx, cacheUseTimeout)
	defer cancel()
	v := r.view()
	var states []telemetry.WorkerState
	for p, state := range v.places {
		states = append(states, telemetry.WorkerState{
			Role: string(p.role), Address: p.address, Up: failover.Worker{State: state}.Serves(), State: string(state),
			Requests: r.placer.Requests(p.role, p.address),
		})
	}
	var calls sync.WaitGroup
	for i := range states {
		if state := &states[i]; state.State != string(failover.Stalled) {
			calls.Go(func() { state.CacheUse = r.cacheUse(ctx, v.at[state.Address]) })
		}
	}
	calls.Wait()
	return states
}

var cacheUseSeries = regexp.MustCompile(`(?m)^(?:trtllm_kv_cache_utilization|vllm:(?:kv|gpu)_cache_usage_perc|sglang[:_]token_usage)(?:\{.*\})? (\S+)`)

// cacheUse is the mean over w's ranks. Unless routing follows it anyway, it is
// read from w's Prometheus page, the one place that tells it without being drained.
func (r *router) cacheUse(ctx context.Context, w *worker) *float64 {
	if share, known := r.placer.CacheUse(w.address); known {
		return &share
	}
	path := api.MetricsPath
	if r.outsideEngine() != "" {
		path = "/metrics"
	}
	page, err := r.client.observe(ctx, w, message{method: http.MethodGet, path: path})
	ranks := cacheUseSeries.FindAllSubmatch(page, -1)
	if err != nil || ranks == nil {
		return nil
	}
	mean := 0.0
	for _, rank := range ranks {
		share, err := strconv.ParseFloat(string(rank[1]), 64)
		if isShare := share >= 0 && share <= 1; err != nil || !isShare {
			return nil
		}
		mean += share / float64(len(ranks))
	}
	return &mean
}
