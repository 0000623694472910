package router

import (
	"errors"
	"log/slog"
	"net/http"

	"baton/internal/access"
	"baton/internal/api"
	"baton/internal/api/translate"
	"baton/internal/config"
	"baton/internal/telemetry"
	"baton/internal/ui"
)

func (r *router) handler() http.Handler {
	mux := api.NewGuardedMux(r.guard, r.metrics.registry)
	mux.Route(access.Open, http.MethodGet, api.HealthPath, r.route(r.health))
	for path, handler := range map[string]http.HandlerFunc{
		api.HealthGeneratePath:    r.route(r.healthGenerate),
		api.ModelsPath:            r.route(r.describe),
		clusterInfoPath:           r.clusterInfo,
		telemetry.PerfMetricsPath: r.route(r.servePerfMetrics),
		telemetry.RequestsPath:    r.serveRequests,
		telemetry.WorkersPath:     r.serveWorkers,
		ui.Path:                   ui.Handler(ui.Source{Requests: r.records.Snapshot, Workers: r.workerStates}).ServeHTTP,
	} {
		mux.Route(access.Client, http.MethodGet, path, handler)
	}
	if r.cfg.Dialect == config.DialectTRTLLM { // SGLang's has its bootstrap address, and in older releases its key
		mux.Route(access.Client, http.MethodGet, api.ServerInfoPath, r.route(r.describe))
	}
	for _, endpoint := range r.rules.Endpoints {
		mux.Route(access.Client, http.MethodPost, string(endpoint), r.generation(endpoint))
	}
	mux.Route(access.Client, http.MethodPost, translate.ResponsesPath, r.translatedOrPassed(translate.Responses(r.generation(api.Chat))))
	mux.Route(access.Client, http.MethodPost, api.MessagesPath, r.translatedOrPassed(translate.Messages(r.generation(api.Chat))))
	r.mountPassThrough(mux)
	r.source.Mount(mux)
	mux.Home(ui.Path)
	return mux
}

func (r *router) generation(endpoint api.Endpoint) http.HandlerFunc {
	return r.route(func(to *api.Responder, request *http.Request) error { return r.serve(endpoint, to, request) })
}

// translatedOrPassed decides for each request, since the kind of the workers is known only once they answer.
func (r *router) translatedOrPassed(translated http.HandlerFunc) http.HandlerFunc {
	passed := r.route(r.passThrough)
	return func(w http.ResponseWriter, request *http.Request) {
		if r.translates() {
			translated(w, request)
		} else {
			passed(w, request)
		}
	}
}

// route runs a handler that needs the workers, and reports its error.
func (r *router) route(handle func(*api.Responder, *http.Request) error) http.HandlerFunc {
	return func(w http.ResponseWriter, request *http.Request) {
		to := api.NewResponder(w)
		if !r.ready.Load() {
			fail(w, request, to, r.stillWaiting())
			return
		}
		ctx := request.Context()
		if err := handle(to, request); err != nil {
			failure := api.AsError(ctx, err)
			level := slog.LevelDebug
			if failure.Status >= http.StatusInternalServerError && ctx.Err() == nil && request.URL.Path != api.HealthPath {
				level = slog.LevelWarn
			}
			r.log.Log(ctx, level, "request failed", "request_id", to.Header().Get(api.RequestIDHeader), "path", request.URL.Path, "status", failure.Status, failure.LogCause())
			fail(w, request, to, failure)
		}
	}
}

func (r *router) stillWaiting() *api.Error {
	e := api.Errorf(http.StatusServiceUnavailable, "the router is waiting for its workers: try again when %s answers 200", api.HealthPath)
	if why := r.unready(r.view()); why != nil {
		e.Message += "; " + why.Error()
	}
	return e
}

// fail tells a client that may try again when to, and not to come back to a router that is leaving.
func fail(w http.ResponseWriter, request *http.Request, to *api.Responder, e *api.Error) {
	if e.Status == http.StatusTooManyRequests || e.Status == http.StatusServiceUnavailable {
		to.Header().Set("Retry-After", "1")
	}
	if errors.Is(e, errDraining) {
		to.Header().Set("Connection", "close")
	}
	if to.Committed() {
		to.Fail(e)
	} else {
		api.WriteErrorAt(request.URL.Path, w, e)
	}
}
