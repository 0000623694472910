package worker

import (
	"errors"
	"log/slog"
	"net/http"
	"strconv"
	"sync"
	"sync/atomic"

	"baton/internal/access"
	"baton/internal/api"
	"baton/internal/api/translate"
	"baton/internal/config"
	"baton/internal/discovery"
	"baton/internal/telemetry"
	"baton/internal/version"
)

// server is the worker's routes. It answers while the model is still loading.
type server struct {
	cfg          config.Worker
	log          *slog.Logger
	recorder     *recorder
	guard        *access.Guard
	registration *discovery.Registration
	roleChange   sync.Mutex              // keeps the role and the registration equal
	service      atomic.Pointer[service] // nil until loaded
}

func (s *server) handler() http.Handler {
	mux := api.NewGuardedMux(s.guard, newMetrics(s.cfg, s.recorder, s.service.Load))
	add := func(class access.Class, method, path string, handle handler) {
		mux.Route(class, method, path, s.route(handle))
	}
	mux.Route(access.Open, http.MethodGet, api.LivePath, s.live)
	add(access.Open, http.MethodGet, api.HealthPath, health)
	add(access.Client, http.MethodGet, api.ModelsPath, models)
	add(access.Client, http.MethodGet, telemetry.RequestsPath, listRequests)

	add(access.Peer, http.MethodGet, api.HealthGeneratePath, healthGenerate)
	add(access.Peer, http.MethodGet, api.ServerInfoPath, serverInfo)
	add(access.Peer, http.MethodPost, api.DrainEventsPath, drainEvents)
	add(access.Peer, http.MethodGet, iterationsPath, drainIterations)
	add(access.Peer, http.MethodGet, telemetry.PerfMetricsPath, drainEntries)
	add(access.Peer, http.MethodGet, telemetry.ClockPath, readClock)
	add(access.Peer, http.MethodPost, telemetry.ClockPath, setClock)
	for path, handle := range map[string]http.HandlerFunc{
		string(api.Completions):   s.generation(api.Completions),
		string(api.Chat):          s.generation(api.Chat),
		translate.ResponsesPath:   translate.Responses(s.generation(api.Chat)),
		api.MessagesPath:          translate.Messages(s.generation(api.Chat)),
		translate.TokenizePath:    s.route(tokenize),
		translate.CountTokensPath: translate.CountTokens(s.route(tokenize)),
	} {
		mux.Route(access.Peer, http.MethodPost, path, handle)
	}

	add(access.Internal, http.MethodGet, api.KVEventsPath, followEvents)
	add(access.Internal, http.MethodGet, api.TokenizerPath, tokenizerFiles)
	add(access.Internal, http.MethodDelete, api.HoldsPath+"{ticket}", releaseHold)
	add(access.Internal, http.MethodGet, api.RolePath, readRole)
	add(access.Internal, http.MethodPut, api.RolePath, s.changeRole)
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

func (s *server) generation(endpoint api.Endpoint) http.HandlerFunc {
	return s.route(func(loaded *service, to *api.Responder, r *http.Request) error {
		return loaded.generate(endpoint, to, r, s.log)
	})
}

// handler serves a route that needs the model.
type handler func(*service, *api.Responder, *http.Request) error

// route runs a handler, and reports its error.
func (s *server) route(handle handler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		to := api.NewResponder(w)
		loaded := s.service.Load()
		if loaded == nil {
			to.Fail(api.Errorf(http.StatusServiceUnavailable, "the model is still loading: try again when %s answers 200", api.HealthPath))
			return
		}
		if err := handle(loaded, to, r); err != nil {
			failure := api.AsError(r.Context(), err)
			if errors.Is(err, api.ErrDraining) { // also when the server has begun to stop
				failure = api.ErrDraining
			}
			level := slog.LevelDebug
			if failure.Status == http.StatusInternalServerError {
				level = slog.LevelError
			}
			s.log.Log(r.Context(), level, "request failed", "request_id", to.Header().Get(api.RequestIDHeader), "path", r.URL.Path, "status", failure.Status, failure.LogCause())
			to.Fail(failure)
		}
	}
}
