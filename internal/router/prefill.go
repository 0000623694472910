package router

import (
	"context"
	"errors"
	"net/http"
	"time"

	"baton/internal/api"
	"baton/internal/router/dialect"
)

// prefill runs the context leg of a context-first flow. If it fails, no hold is left.
func (f *flow) prefill(ctx context.Context, l *leg) (*dialect.Outcome, error) {
	outcome, err := f.askContext(ctx, l, f.newPair(l, false))
	l.end(ctx, err == nil, err)
	if isRefusal(err) {
		f.holder = nil
	}
	if err != nil {
		f.releaseHold()
		return nil, err
	}
	if id := outcome.ContextID; id != 0 && id != f.contextID {
		f.joinOn(id) // an older worker numbers requests by itself
	}
	if outcome.PacksIDs {
		l.worker.packsIDs.Store(true)
	}
	if outcome.Unheld {
		f.router.countUnheld(l.worker)
	}
	return outcome, nil
}

// countUnheld is the only sign of such a prefill, since the answer is right all the same.
func (r *router) countUnheld(w *worker) {
	r.unheld.Inc()
	r.toldUnheld.Do(func() {
		r.log.Warn("a context worker kept no KV to hand over, so the prompt is read twice: check its --kv-transfer-config", "worker", w.address)
	})
}

// prefillEarly runs the context leg of a flow whose legs go together.
func (f *flow) prefillEarly(ctx context.Context, l *leg, m message) error {
	_, err := f.askContext(ctx, l, m)
	l.end(ctx, err == nil, err)
	f.promptRead()
	return err
}

func (f *flow) askContext(ctx context.Context, l *leg, m message) (*dialect.Outcome, error) {
	response, err := f.send(ctx, l, m)
	if err != nil {
		return nil, err
	}
	defer response.close()
	answer, err := response.readAll()
	if err != nil {
		return nil, err
	}
	l.answered(response.header)
	outcome, err := f.wire.TakeAnswer(answer)
	if told, ok := errors.AsType[*api.Error](err); ok {
		return nil, l.worker.told(told)
	} else if err != nil {
		return nil, l.worker.failed(err)
	}
	l.usage = outcome.Usage
	return outcome, nil
}

// relayContextAnswer serves a request that its first tokens ended.
func (f *flow) relayContextAnswer(answer []byte) error {
	f.firstToken = time.Now()
	if !f.request.Streaming.Enabled {
		f.finish(http.StatusOK)
		return f.to.answer(answer)
	}
	chunks, err := dialect.Chunks(answer, f.request.Endpoint, f.request.Streaming)
	if err != nil {
		return err
	}
	for _, chunk := range chunks {
		if err := f.to.event(api.Event{Data: chunk}); err != nil {
			return err
		}
	}
	f.finish(http.StatusOK)
	return f.to.event(doneEvent)
}
