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

var cacheUseSeries = regexp.MustCompile(`\ntrtllm_kv_cache_utilization(?:\{.*\})? (\S+)`)

// cacheUse reads w's Prometheus page, the one place that tells it without being drained.
func (r *router) cacheUse(ctx context.Context, w *worker) *float64 {
	page, err := r.client.observe(ctx, w, message{method: http.MethodGet, path: api.MetricsPath})
	match := cacheUseSeries.FindSubmatch(page)
	if err != nil || match == nil {
		return nil
	}
	if share, err := strconv.ParseFloat(string(match[1]), 64); err == nil && share >= 0 && share <= 1 {
		return &share
	}
	return nil
}
