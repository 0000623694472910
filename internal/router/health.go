package router

import (
	"context"
	"net/http"
	"time"

	"github.com/tidwall/gjson"
	"github.com/tidwall/sjson"

	"baton/internal/api"
	"baton/internal/router/dialect"
)

// trialTimeout bounds /health_generate, whose request queues on the workers like any other.
const trialTimeout = time.Minute

// unready says why new requests should go to another router, if so.
func (r *router) unready(v *view) error {
	contexts, generations := countServing(v.Context), countServing(v.Generation)
	switch {
	case r.draining.Load():
		return errDraining
	case v.unfit != nil:
		return unavailable(v.unfit)
	case contexts == 0 && len(v.Context) > 0 && v.hasForeign && !r.rules.Standalone: // others would do without
		return api.Errorf(http.StatusServiceUnavailable, "every context worker is down: %v", addressesOf(v.Context))
	case r.cfg.Cluster == nil:
		return nil
	}
	least := r.cfg.Cluster.MinimalInstances
	if contexts < least.Context && !r.cfg.BenchmarkGenOnly || generations < least.Generation {
		return api.Errorf(http.StatusServiceUnavailable, "%d context and %d generation workers are ready, but disagg_cluster.minimal_instances asks for %d and %d",
			contexts, generations, least.Context, least.Generation)
	}
	return nil
}

func (r *router) health(to *api.Responder, _ *http.Request) error {
	if err := r.unready(r.view()); err != nil {
		return err
	}
	to.AnswerEmpty(http.StatusOK)
	return nil
}

// healthGenerate takes a request for one token through the workers.
func (r *router) healthGenerate(to *api.Responder, received *http.Request) error {
	ctx, cancel := context.WithTimeout(received.Context(), trialTimeout)
	defer cancel()
	request, err := dialect.ParseRequest(r.rules, api.Completions, nil, r.trial(ctx))
	if err != nil {
		return err
	}
	x := &exchange{entry: api.NewEntry(api.Completions)}
	x.entry.Trial = true
	r.checkedView(ctx)
	if err := r.runFlow(ctx, request, 0, x, discard{}); err != nil {
		return api.Errorf(http.StatusInternalServerError, "no token was generated: %v", err)
	}
	return to.AnswerText("The workers generated a token.")
}

// trial names the workers' model, unless the dialect has a name that all accept or no worker tells one.
func (r *router) trial(ctx context.Context) []byte {
	body := []byte(r.rules.Trial)
	if gjson.GetBytes(body, "model").Exists() {
		return body
	}
	models, _ := r.description(ctx, api.ModelsPath) // the trial itself will say what is wrong
	if id := gjson.GetBytes(models, "data.0.id"); id.Type == gjson.String {
		body, _ = sjson.SetBytes(body, "model", id.Str) // the path is valid
	}
	return body
}

// discard is a sink without a client.
type discard struct{}

func (discard) answer([]byte) error   { return nil }
func (discard) event(api.Event) error { return nil }
