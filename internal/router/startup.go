package router

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"
)

// prepare waits for the workers, and learns from them what the config needs.
func (r *router) prepare(ctx context.Context, url string) error {
	if discovers(&r.cfg) {
		r.log.Info("waiting for workers", "listening", url)
		if err := r.awaitEnough(ctx); err != nil {
			return err
		}
	} else if err := r.awaitListed(ctx, url); err != nil {
		return err
	}
	if err := r.checkLanguages(); err != nil {
		return err
	}
	return r.placer.Prepare(ctx)
}

// awaitEnough has no deadline: workers may be long in coming, and this router may be their store.
func (r *router) awaitEnough(ctx context.Context) error {
	for v := r.view(); r.unready(v) != nil; v = r.view() {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-v.outdated:
		}
	}
	return nil
}

// quietWait is how long a router waits for its listed workers before it says so.
const quietWait = time.Second

// awaitListed returns once every worker in the file has been healthy, and suits the config.
func (r *router) awaitListed(ctx context.Context, url string) error {
	timeout := r.cfg.ServerStartTimeout
	defer time.AfterFunc(min(quietWait, timeout/2), func() { r.logMissing(url) }).Stop()
	waiting, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	var misfit atomic.Pointer[error]
	err := r.forEachWorker(func(w *worker) error {
		err := w.awaitHealth(waiting)
		if errors.Is(err, errOtherDialect) && misfit.CompareAndSwap(nil, &err) {
			cancel() // the others may take minutes to load
		}
		return err
	})
	if first := misfit.Load(); first != nil {
		return *first
	} else if err != nil {
		return fmt.Errorf("not every worker was healthy within %v: check the addresses, or raise --server_start_timeout\n%w", timeout, err)
	}
	return r.forEachWorker(func(w *worker) error {
		for _, role := range w.playedRoles() {
			if _, err := r.profileOf(ctx, w, role); err != nil {
				return err
			}
		}
		return nil
	})
}

func (r *router) logMissing(url string) {
	var missing []string
	for _, w := range r.view().workers {
		select {
		case <-w.healthy:
		default:
			missing = append(missing, w.address)
		}
	}
	if len(missing) > 0 {
		r.log.Info("waiting for workers", "listening", url, "missing", missing, "timeout", r.cfg.ServerStartTimeout)
	}
}

func (w *worker) awaitHealth(ctx context.Context) error {
	select {
	case <-w.healthy:
		return nil
	case <-w.misfit:
	case <-ctx.Done():
	}
	unanswered := fmt.Errorf("%v did not answer", w)
	w.mu.Lock()
	defer w.mu.Unlock()
	return cmp.Or(w.trouble, unanswered)
}

// checkLanguages keeps an answer from depending on which worker rendered its prompt.
func (r *router) checkLanguages() error {
	if r.cfg.Conditional == nil {
		return nil
	}
	var first *worker
	for _, w := range r.view().workers {
		if w.current().language == "" {
			continue
		}
		if first = cmp.Or(first, w); w.current().language != first.current().language {
			return fmt.Errorf("with conditional_disagg_config a worker of either role may read a prompt, but %v and %v differ in "+
				"tokenizer or chat template: start them with the same", first, w)
		}
	}
	return nil
}

func (r *router) forEachWorker(do func(*worker) error) error {
	workers := r.view().workers
	failures := make([]error, len(workers))
	var calls sync.WaitGroup
	for i, w := range workers {
		calls.Go(func() { failures[i] = do(w) })
	}
	calls.Wait()
	return errors.Join(failures...)
}
