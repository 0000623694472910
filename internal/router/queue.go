package router

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"
	"time"

	"baton/internal/api"
	"baton/internal/config"
	"baton/internal/router/admission"
	"baton/internal/router/dialect"
	"baton/internal/router/failover"
)

const (
	// startingPerWorker is how many prompts without a token keep a worker busy. Any more would
	// only wait there, where they can be neither refused, nor overtaken, nor sent elsewhere.
	startingPerWorker = 4
	leastStarting     = 8
)

// limits are what the workers of v can take. Those of other engines are left to queue by themselves.
func (r *router) limits(v *view) admission.Limits {
	if set := r.cfg.Admission.MaxActive; set > 0 {
		return admission.Limits{Active: set}
	}
	var batch, ready, stuck int
	for _, w := range v.Generation {
		if size := v.at[w.Address].current().batchSize; w.Serves() {
			batch += cmp.Or(size, defaultBatchSize)
		}
	}
	if batch == 0 || !slices.ContainsFunc(v.workers, func(w *worker) bool { return w.current().epoch != "" }) {
		return admission.Limits{}
	}
	for p, state := range v.places {
		switch state {
		case failover.Ready:
			ready++
		case failover.Doubtful: // it may have frozen, and its calls must not keep others from the rest
			stuck += v.at[p.address].callCount()
		}
	}
	starting := max(ready*startingPerWorker, leastStarting)
	return admission.Limits{Active: batch + min(starting, batch) + stuck, Starting: starting + stuck}
}

// defaultBatchSize stands in for that of a worker which has yet to tell its own.
var defaultBatchSize = config.DefaultWorker().MaxBatchSize

var errDraining = api.Errorf(http.StatusServiceUnavailable, "the router is shutting down: send the request to another")

// enqueue waits for a request's turn, or refuses it before any worker has heard of it.
func (r *router) enqueue(ctx context.Context, request *dialect.Request) (*admission.Pass, error) {
	if r.draining.Load() {
		r.metrics.turnedAway.WithLabelValues(reasonDraining).Inc()
		return nil, errDraining
	}
	if unfit := r.checkedView(ctx).unfit; unfit != nil {
		r.metrics.turnedAway.WithLabelValues(codeNoWorker).Inc()
		return nil, unavailable(unfit)
	}
	began := time.Now()
	pass, err := r.gate.Enter(ctx, request.Priority, request.Bytes)
	if refusal, ok := errors.AsType[admission.Refusal](err); ok {
		return nil, r.refuse(refusal)
	}
	if err == nil {
		r.metrics.queueWait.Observe(time.Since(began).Seconds())
	}
	return pass, err
}

func (r *router) refuse(why admission.Refusal) error {
	r.metrics.turnedAway.WithLabelValues(string(why)).Inc()
	return refusals[why]
}

var refusals = map[admission.Refusal]*api.Error{
	admission.QueueFull: overloaded("the workers are busy and the router's queue is full", "admission.max_queued"),
	admission.Displaced: overloaded("the router's queue is full, and a request of higher priority has taken this one's place", "admission.max_queued"),
	admission.Waited:    overloaded("the workers were busy for as long as a request may wait", "admission.max_wait_ms"),
}

func overloaded(what, setting string) *api.Error {
	return &api.Error{Status: http.StatusTooManyRequests, Code: api.CodeQueueFull, Message: what + ": try again later, add workers, or raise " + setting}
}
