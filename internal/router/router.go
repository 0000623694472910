// Package router takes each request through a context worker and then a
// generation worker. It never sees KV or tokens: it picks workers, relays their
// answers, and frees the holds that nobody will fetch.
//
// Who is picked is left to package placement, and what is said to package dialect.
package router

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"baton/internal/api"
	"baton/internal/config"
	"baton/internal/router/placement"
	"baton/internal/telemetry"
	"baton/internal/telemetry/tracing"
	"baton/internal/ui"
)

// router is the state that requests share.
type router struct {
	cfg                 config.Disagg
	log                 *slog.Logger
	placer              *placement.Placer
	ids                 *requestIDs
	client              *client
	context, generation *group
	releaser            *releaser
	metrics             *metrics
	tracer              *tracing.Tracer
	records             *telemetry.Ring[telemetry.Request]
	joiner              *joiner
	perf                perfMetrics
	ready               atomic.Bool

	mu   sync.Mutex
	live map[*http.Request]struct{}
}

// Options are what a router needs besides its config.
type Options struct {
	Log *slog.Logger
	// FetchTokenizer returns the folder of the tokenizer with a name that the config
	// gives. Only policies that tokenize call it.
	FetchTokenizer func(ctx context.Context, name string) (dir string, err error)
}

// Run serves until ctx ends, and then returns nil. It binds its port at once, and
// answers 503 until every worker is healthy and it has logged "ready".
func Run(ctx context.Context, cfg config.Disagg, o Options) error {
	r, err := newRouter(cfg, o)
	if err != nil {
		return err
	}
	defer r.client.close()
	defer r.releaser.close()
	if r.tracer, err = tracing.Open(cfg.OTLP.TracesEndpoint, "baton-router", r.log); err != nil {
		return err
	}
	defer r.tracer.Close()
	if err := r.openPerfMetrics(); err != nil {
		return err
	}
	defer r.closePerfMetrics()
	listener, url, err := api.Listen(cfg.Hostname, cfg.Port)
	if err != nil {
		return err
	}

	group, running := errgroup.WithContext(ctx)
	group.Go(func() error { return api.Serve(running, listener, r.handler(), r.log) })
	group.Go(func() error {
		if err := r.prepare(running); err != nil {
			return err
		}
		r.ready.Store(true)
		r.log.Info("ready", "url", url, "context", r.cfg.ContextServers.URLs, "generation", r.cfg.GenerationServers.URLs)
		group.Go(func() error { return r.watchWorkers(running) })
		group.Go(func() error { return r.keepCollecting(running) })
		r.placer.Run(running)
		return nil
	})
	if err := group.Wait(); ctx.Err() == nil {
		return err
	}
	return nil
}

func checkAddresses(cfg config.Disagg) error {
	const message = "%s.urls lists no worker: give each one's host:port there, or let baton up start them"
	if len(cfg.ContextServers.URLs) == 0 && cfg.ContextServers.NumInstances > 0 {
		return fmt.Errorf(message, "context_servers")
	}
	if len(cfg.GenerationServers.URLs) == 0 {
		return fmt.Errorf(message, "generation_servers")
	}
	return nil
}

func newRouter(cfg config.Disagg, o Options) (_ *router, err error) {
	if cfg.BenchmarkGenOnly {
		cfg.ContextServers.URLs, cfg.ContextServers.NumInstances = nil, 0
		o.Log.Warn("this is the generation-only benchmark: no prompt is read, so the answers mean nothing")
	}
	if err := checkAddresses(cfg); err != nil {
		return nil, err
	}
	r := &router{cfg: cfg, log: o.Log, client: newClient(cfg.RequestTimeout), ids: newRequestIDs(cfg.NodeID), live: map[*http.Request]struct{}{}}
	r.metrics = newMetrics(r.activeRequests)
	r.context = newGroup(placement.Context, cfg.ContextServers.URLs, r.metrics.callCounters("ctx", "context"))
	r.generation = newGroup(placement.Generation, cfg.GenerationServers.URLs, r.metrics.callCounters("gen", "generation"))
	for _, w := range r.workers() {
		r.metrics.watchWorker(w)
	}
	r.records = telemetry.NewRing[telemetry.Request](keptRecords)
	r.releaser = newReleaser(r.client, r.log)
	r.placer, err = placement.New(placement.Options{
		Config: cfg, RoundTrip: r.client.transport.RoundTrip, FetchTokenizer: o.FetchTokenizer, Metrics: r.metrics.registry, Log: r.log,
	})
	return r, err
}

func (r *router) workers() []*worker { return slices.Concat(r.context.workers, r.generation.workers) }

func (r *router) handler() http.Handler {
	mux := api.NewMux(r.metrics.registry)
	mux.Handle(http.MethodGet, api.HealthPath, r.route(r.health))
	mux.Handle(http.MethodGet, api.HealthGeneratePath, r.route(r.healthGenerate))
	mux.Handle(http.MethodGet, api.ModelsPath, r.route(r.describe))
	mux.Handle(http.MethodGet, api.ServerInfoPath, r.route(r.describe))
	mux.Handle(http.MethodGet, clusterInfoPath, r.clusterInfo)
	mux.Handle(http.MethodGet, telemetry.PerfMetricsPath, r.route(r.servePerfMetrics))
	mux.Handle(http.MethodGet, telemetry.RequestsPath, r.serveRequests)
	mux.Handle(http.MethodGet, telemetry.WorkersPath, r.serveWorkers)
	mux.Handle(http.MethodGet, ui.Path, ui.Handler(ui.Source{Requests: r.records.Snapshot, Workers: r.workerStates}).ServeHTTP)
	for _, endpoint := range []api.Endpoint{api.Completions, api.Chat} {
		mux.Handle(http.MethodPost, string(endpoint), r.route(func(to *api.Responder, request *http.Request) error {
			return r.serve(endpoint, to, request)
		}))
	}
	return mux
}

// track lists a request as live until the returned function is called.
func (r *router) track(request *http.Request) (done func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.live[request] = struct{}{}
	return func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.live, request)
	}
}

func (r *router) activeRequests() float64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	return float64(len(r.live))
}
