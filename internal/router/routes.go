package router

import (
	"context"
	"log/slog"
	"net/http"

	"baton/internal/api"
	"baton/internal/router/dialect"
)

const clusterInfoPath = "/cluster_info"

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
			r.log.Log(ctx, level, "request failed", "request_id", to.Header().Get(api.RequestIDHeader), "path", request.URL.Path, "status", failure.Status, failure.LogCause())
			to.Fail(failure)
		}
	}
}

// describe answers /v1/models or /server_info as the first worker that can does.
func (r *router) describe(to *api.Responder, request *http.Request) (err error) {
	for _, w := range r.workers() {
		var description []byte
		if description, err = r.descriptionBy(request.Context(), w, request.URL.Path); err == nil {
			return to.AnswerRaw(description)
		}
	}
	return err
}

func (r *router) descriptionBy(ctx context.Context, w *worker, path string) ([]byte, error) {
	description, err := r.client.get(ctx, w, path)
	if err != nil {
		return nil, err
	}
	if description, err = dialect.DescriptionForClient(description); err != nil {
		return nil, w.failed(err)
	}
	return description, nil
}

// clusterInfo answers before the router is ready too, since that is what it tells.
func (r *router) clusterInfo(w http.ResponseWriter, _ *http.Request) {
	type serverLists struct {
		Context    []string `json:"context"`
		Generation []string `json:"generation"`
	}
	_ = api.WriteJSON(w, http.StatusOK, struct { // fails only if the client has gone
		Ready   bool        `json:"is_ready"`
		Servers serverLists `json:"server_lists"`
	}{r.ready.Load() && r.lacking() == nil, serverLists{r.cfg.ContextServers.URLs, r.cfg.GenerationServers.URLs}})
}
