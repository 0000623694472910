package router

import (
	"context"
	"errors"
	"time"
)

// fetchWindow is how long an unstreamed call is taken to be fetching its KV. Its worker
// gives no sign when it has finished, and a long answer should not be run again for nothing.
const fetchWindow = time.Second

// fetch is a generation call that may be waiting for a context worker's KV. If that worker
// freezes, the generation worker finds out only by kv_transfer_timeout_ms, which is long.
type fetch struct {
	cancel context.CancelCauseFunc
	// until is when it is taken to be over, or zero if the call's first token will show that.
	until time.Time
}

// call is given up if l is to take the KV of a worker that stalls before l is answered.
func (f *flow) call(ctx context.Context, l *leg, m message) (*response, error) {
	if l.source == nil {
		return f.router.client.call(ctx, l.worker, m)
	}
	source, waiting := l.source.worker, &fetch{}
	if !f.request.Streaming.Enabled {
		waiting.until = time.Now().Add(fetchWindow)
	}
	ctx, waiting.cancel = context.WithCancelCause(ctx) // the flow's end frees it
	source.mu.Lock()
	source.fetches[waiting] = struct{}{}
	source.mu.Unlock()
	response, err := f.router.client.call(ctx, l.worker, m)
	source.mu.Lock()
	delete(source.fetches, waiting)
	source.mu.Unlock()
	if !errors.Is(context.Cause(ctx), errStalled) {
		return response, err
	}
	if err == nil {
		response.close()
	}
	failure := source.stalled()
	failure.leg = l.source
	return nil, failure
}

// cutFetches gives up the fetches that were not over when w was last heard of.
func (w *worker) cutFetches(lastHeard time.Time) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for waiting := range w.fetches {
		if waiting.until.IsZero() || waiting.until.After(lastHeard) {
			waiting.cancel(errStalled)
		}
	}
}
