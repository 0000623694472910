package router

import (
	"context"
	"errors"
	"net/http"
)

// fetch is a generation call that waits for a context worker's KV. If that worker
// freezes, the generation worker finds out only by kv_transfer_timeout_ms, which is long.
type fetch struct{ cancel context.CancelCauseFunc }

// call is given up if l is to take the KV of a worker that stalls before l has its first token.
// The head of a stream shows that, and the interim status 102 does for an unstreamed answer.
func (f *flow) call(ctx context.Context, l *leg, m message) (*response, error) {
	if l.source == nil {
		return f.router.client.call(ctx, l.worker, m)
	}
	ctx, cancel := context.WithCancelCause(ctx) // the flow's end frees it
	source := l.source.worker
	fetched := source.trackFetch(&fetch{cancel})
	m.onInterim = func(status int) {
		if status == http.StatusProcessing {
			fetched()
		}
	}
	response, err := f.router.client.call(ctx, l.worker, m)
	if fetched(); !errors.Is(context.Cause(ctx), errStalled) {
		return response, err
	}
	if err == nil {
		response.close()
	}
	failure := source.stalled()
	failure.leg = l.source
	return nil, failure
}

// trackFetch lists a call as waiting for w's KV, until done is first called.
func (w *worker) trackFetch(waiting *fetch) (done func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.fetches[waiting] = struct{}{}
	return func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		delete(w.fetches, waiting)
	}
}
