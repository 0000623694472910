package router

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"time"

	"baton/internal/api"
)

const (
	pollInterval = 25 * time.Millisecond
	probeTimeout = 3 * time.Second
)

// awaitWorkers returns once every worker has been healthy, or names those that never were.
func (r *router) awaitWorkers(ctx context.Context, timeout time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	workers := r.workers()
	failures := make([]error, len(workers))
	var polls sync.WaitGroup
	for i, w := range workers {
		polls.Go(func() { failures[i] = r.awaitWorker(ctx, w) })
	}
	polls.Wait()
	if err := errors.Join(failures...); err != nil {
		return fmt.Errorf("not every worker was healthy within %v: check the addresses, or raise --server_start_timeout\n%w", timeout, err)
	}
	return nil
}

func (r *router) awaitWorker(ctx context.Context, w *worker) error {
	failure := fmt.Errorf("%v did not answer", w)
	for {
		err := r.probe(ctx, w)
		if err == nil {
			return nil
		}
		if ctx.Err() == nil { // or else the error is only that time ran out
			failure = err
		}
		select {
		case <-ctx.Done():
			return failure
		case <-time.After(pollInterval):
		}
	}
}

func (r *router) probe(ctx context.Context, w *worker) error {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	response, err := r.client.call(ctx, w, message{method: http.MethodGet, path: api.HealthPath})
	if isRefusal(err) {
		return w.failed(fmt.Errorf("GET %s: %w", api.HealthPath, err))
	}
	if err != nil {
		return err
	}
	response.close()
	return nil
}
