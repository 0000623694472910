package router

import (
	"context"
	"net/http"

	"baton/internal/api"
	"baton/internal/router/dialect"
)

// flow is one request's way through the workers. None of the client's headers
// go with it, so every id and address that a worker sees is the router's own.
type flow struct {
	router  *router
	request *dialect.Request
	entry   api.Entry
	to      *api.Responder

	// holder is the Baton worker that may have a hold under entry.Ticket, or nil.
	// Other workers have no way to release one, and rely on their own timeout.
	holder *worker
}

func (f *flow) run(ctx context.Context) error {
	defer f.releaseHold()
	contextWorker := f.router.context.pick("")
	answer, err := f.contextLeg(ctx, contextWorker)
	if err != nil {
		return err
	}
	if answer.Finished() {
		f.holder = nil
		return f.answerFromContext(answer)
	}
	return f.generationLeg(ctx, f.router.generation.pick(contextWorker.address), answer)
}

func (f *flow) contextLeg(ctx context.Context, w *worker) (_ *dialect.ContextAnswer, err error) {
	body, err := f.request.ContextBody(api.NewRequestID())
	if err != nil {
		return nil, err
	}
	w.calls.begun.Inc()
	defer func() { w.calls.countEnd(ctx, err) }()

	m := f.message(w, body)
	if m.entry != nil {
		f.holder = w // from now on, since the answer may be lost on its way back
	}
	response, err := f.router.client.call(ctx, w, m)
	if err != nil {
		if isRefusal(err) {
			f.holder = nil
		}
		return nil, err
	}
	defer response.close()
	whole, err := response.readAll()
	if err != nil {
		return nil, err
	}
	answer, err := dialect.ParseContextAnswer(whole)
	if err != nil {
		return nil, w.failed(err)
	}
	return answer, nil
}

func (f *flow) generationLeg(ctx context.Context, w *worker, answer *dialect.ContextAnswer) (err error) {
	body, err := f.request.GenerationBody(answer)
	if err != nil {
		return err
	}
	w.calls.begun.Inc()
	defer func() { w.calls.countEnd(ctx, err) }()

	response, err := f.router.client.call(ctx, w, f.message(w, body))
	if err != nil {
		return err
	}
	defer response.close()
	// Without this header the worker may still be fetching, so the hold stays to the end.
	switch response.header.Get(api.HandOverHeader) {
	case api.HandOverReceived:
		f.holder = nil
	case api.HandOverRecomputed:
		f.releaseHold()
	}
	if f.request.Streaming.Enabled {
		return f.relayStream(response)
	}
	whole, err := response.forClient()
	if err != nil {
		return err
	}
	return f.answer(whole)
}

func (f *flow) message(w *worker, body []byte) message {
	m := message{method: http.MethodPost, path: string(f.request.Endpoint), body: body}
	if w.isBaton.Load() {
		m.entry = &f.entry
	}
	return m
}

func (f *flow) releaseHold() {
	if f.holder != nil {
		f.router.releaser.release(f.holder, f.entry.Ticket)
		f.holder = nil
	}
}
