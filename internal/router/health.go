package router

import (
	"context"
	"net/http"
	"sync"
	"time"

	"baton/internal/api"
	"baton/internal/router/dialect"
)

const (
	watchInterval = time.Second
	// trialTimeout bounds /health_generate, whose request queues like any other.
	trialTimeout = time.Minute
)

// watchWorkers probes every worker until ctx ends, so that one is known to be
// down, or back, without a request having to find out. It follows their clocks too.
func (r *router) watchWorkers(ctx context.Context) error {
	var watchers sync.WaitGroup
	for _, w := range r.workers() {
		watchers.Go(func() { r.followClock(ctx, w, handshakeInterval) })
		watchers.Go(func() {
			for {
				select {
				case <-ctx.Done():
					return
				case <-time.After(watchInterval):
					_ = r.probe(ctx, w) // the client notes the outcome in w
				}
			}
		})
	}
	watchers.Wait()
	return ctx.Err()
}

// lacking names a role whose workers are all down.
func (r *router) lacking() error {
	for _, g := range []*group{r.context, r.generation} {
		if len(g.workers) > 0 && !g.hasOtherThan(g.downAddresses()) {
			return api.Errorf(http.StatusServiceUnavailable, "every %s worker is down: %v", g.role, g.downAddresses())
		}
	}
	return nil
}

func (r *router) health(to *api.Responder, _ *http.Request) error {
	if err := r.lacking(); err != nil {
		return err
	}
	to.AnswerEmpty(http.StatusOK)
	return nil
}

// healthGenerate takes a request for one token through the workers.
func (r *router) healthGenerate(to *api.Responder, received *http.Request) error {
	const trial = `{"model":"health","prompt":[0],"max_tokens":1,"ignore_eos":true}`
	request, err := dialect.ParseRequest(api.Completions, nil, []byte(trial))
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(received.Context(), trialTimeout)
	defer cancel()
	x := &exchange{entry: api.NewEntry(api.Completions), trial: true}
	if err := r.runFlow(ctx, request, 0, x, discard{}); err != nil {
		return api.Errorf(http.StatusInternalServerError, "no token was generated: %v", err)
	}
	return to.AnswerText("The workers generated a token.")
}

// discard is a sink without a client.
type discard struct{}

func (discard) answer([]byte) error   { return nil }
func (discard) event(api.Event) error { return nil }
