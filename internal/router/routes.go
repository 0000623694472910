package router

import (
	"context"
	"log/slog"
	"net/http"
	"time"

	"baton/internal/api"
	"baton/internal/router/dialect"
)

// route runs a handler that needs the workers, and reports its error.
func (r *router) route(handle func(*api.Responder, *http.Request) error) http.HandlerFunc {
	return func(w http.ResponseWriter, request *http.Request) {
		to := api.NewResponder(w)
		if !r.ready.Load() {
			to.Fail(api.Errorf(http.StatusServiceUnavailable, "the router is waiting for its workers: try again when %s answers 200", api.HealthPath))
			return
		}
		ctx := request.Context()
		if err := handle(to, request); err != nil {
			failure := api.AsError(ctx, err)
			level := slog.LevelDebug
			if failure.Status >= http.StatusInternalServerError && ctx.Err() == nil {
				level = slog.LevelWarn
			}
			r.log.Log(ctx, level, "request failed", "path", request.URL.Path, "status", failure.Status, "error", failure.Message)
			to.Fail(failure)
		}
	}
}

func health(to *api.Responder, _ *http.Request) error {
	to.AnswerEmpty(http.StatusOK)
	return nil
}

// models asks each worker in turn, until one answers.
func (r *router) models(to *api.Responder, request *http.Request) (err error) {
	for _, w := range r.workers() {
		var list []byte
		if list, err = r.modelsOf(request.Context(), w); err == nil {
			return to.AnswerRaw(list)
		}
	}
	return err
}

func (r *router) modelsOf(ctx context.Context, w *worker) ([]byte, error) {
	const patience = 5 * time.Second
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	response, err := r.client.call(ctx, w, message{method: http.MethodGet, path: api.ModelsPath})
	if err != nil {
		return nil, err
	}
	defer response.close()
	return response.forClient()
}

func (r *router) generate(endpoint api.Endpoint, to *api.Responder, request *http.Request) error {
	f := &flow{router: r, entry: api.NewEntry(endpoint), to: to}
	defer r.track(f)()
	body, err := api.ReadBody(request)
	if err == nil {
		f.request, err = dialect.ParseRequest(endpoint, body)
	}
	if err != nil {
		r.metrics.invalid.Inc()
		return err
	}
	r.metrics.countRequest(f.request.Streaming.Enabled)
	if err = f.run(request.Context()); err != nil {
		r.metrics.countFailure(api.AsError(request.Context(), err))
	}
	return err
}
