package worker

import (
	"log/slog"
	"net/http"
	"strconv"
	"sync/atomic"

	"baton/internal/api"
	"baton/internal/config"
	"baton/internal/telemetry"
	"baton/internal/version"
)

// server is the worker's routes. It answers while the model is still loading.
type server struct {
	cfg      config.Worker
	log      *slog.Logger
	recorder *recorder
	service  atomic.Pointer[service] // nil until loaded
}

func (s *server) handler() http.Handler {
	mux := api.NewMux(newMetrics(s.cfg, s.recorder, s.service.Load))
	mux.Handle(http.MethodGet, api.HealthPath, s.route(health))
	mux.Handle(http.MethodGet, api.ModelsPath, s.route(models))
	mux.Handle(http.MethodGet, api.HealthGeneratePath, s.route(healthGenerate))
	mux.Handle(http.MethodGet, api.ServerInfoPath, s.route(serverInfo))
	mux.Handle(http.MethodPost, api.DrainEventsPath, s.route(drainEvents))
	mux.Handle(http.MethodGet, api.KVEventsPath, s.route(followEvents))
	mux.Handle(http.MethodGet, api.TokenizerPath, s.route(tokenizerFiles))
	mux.Handle(http.MethodDelete, api.HoldsPath+"{ticket}", s.route(releaseHold))
	mux.Handle(http.MethodGet, api.RolePath, s.route(readRole))
	mux.Handle(http.MethodPut, api.RolePath, s.route(changeRole))
	mux.Handle(http.MethodGet, iterationsPath, s.route(drainIterations))
	mux.Handle(http.MethodGet, telemetry.PerfMetricsPath, s.route(drainEntries))
	mux.Handle(http.MethodGet, telemetry.RequestsPath, s.route(listRequests))
	mux.Handle(http.MethodGet, telemetry.ClockPath, s.route(readClock))
	mux.Handle(http.MethodPost, telemetry.ClockPath, s.route(setClock))
	for _, endpoint := range []api.Endpoint{api.Completions, api.Chat} {
		mux.Handle(http.MethodPost, string(endpoint), s.route(func(loaded *service, to *api.Responder, r *http.Request) error {
			return loaded.generate(endpoint, to, r, s.log)
		}))
	}
	announcement := version.String()
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set(api.WorkerHeader, announcement)
		if loaded := s.service.Load(); loaded != nil {
			w.Header().Set(api.VocabularyHeader, strconv.Itoa(loaded.model.Config.Vocabulary))
			w.Header().Set(api.LanguageHeader, loaded.languageDigest)
			w.Header().Set(api.StatusHeader, loaded.status().Header())
		}
		mux.ServeHTTP(w, r)
	})
}

// route runs a handler that needs the model, and reports its error.
func (s *server) route(handle func(*service, *api.Responder, *http.Request) error) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		to := api.NewResponder(w)
		loaded := s.service.Load()
		if loaded == nil {
			to.Fail(api.Errorf(http.StatusServiceUnavailable, "the model is still loading: try again when %s answers 200", api.HealthPath))
			return
		}
		if err := handle(loaded, to, r); err != nil {
			failure := api.AsError(r.Context(), err)
			level := slog.LevelDebug
			if failure.Status == http.StatusInternalServerError {
				level = slog.LevelError
			}
			s.log.Log(r.Context(), level, "request failed", "request_id", to.Header().Get(api.RequestIDHeader), "path", r.URL.Path, "status", failure.Status, failure.LogCause())
			to.Fail(failure)
		}
	}
}
