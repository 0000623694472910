package router

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"baton/internal/api"
)

const pollInterval = 25 * time.Millisecond

// prepare waits for the workers, and learns from them what the config needs.
func (r *router) prepare(ctx context.Context) error {
	if err := r.awaitWorkers(ctx, r.cfg.ServerStartTimeout); err != nil {
		return err
	}
	if err := r.forEachWorker(func(w *worker) error {
		_, err := r.profileOf(ctx, w)
		return err
	}); err != nil {
		return err
	}
	if err := r.checkLanguages(); err != nil {
		return err
	}
	return r.placer.Prepare(ctx)
}

// checkLanguages keeps an answer from depending on which worker rendered its prompt.
func (r *router) checkLanguages() error {
	if r.cfg.Conditional == nil {
		return nil
	}
	workers := r.workers()
	first := workers[0].announced.Load()
	for _, w := range workers {
		if other := w.announced.Load(); first != nil && other != nil && other.language != first.language {
			return fmt.Errorf("with conditional_disagg_config a worker of either role may read a prompt, but %v and %v differ in "+
				"tokenizer or chat template: start them with the same", workers[0], w)
		}
	}
	return nil
}

func (r *router) forEachWorker(do func(*worker) error) error {
	workers := r.workers()
	failures := make([]error, len(workers))
	var calls sync.WaitGroup
	for i, w := range workers {
		calls.Go(func() { failures[i] = do(w) })
	}
	calls.Wait()
	return errors.Join(failures...)
}

// awaitWorkers returns once every worker has been healthy, or names those that never were.
func (r *router) awaitWorkers(ctx context.Context, timeout time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	if err := r.forEachWorker(func(w *worker) error { return r.awaitWorker(ctx, w) }); err != nil {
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
	_, err := r.client.get(ctx, w, api.HealthPath)
	if isRefusal(err) {
		return w.failed(fmt.Errorf("GET %s: %w", api.HealthPath, err))
	}
	return err
}
