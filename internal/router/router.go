// Package router takes each request through a context worker and then a
// generation worker. It never sees KV or tokens: it picks workers, relays their
// answers, and frees the holds that nobody will fetch.
//
// Who is picked is left to package policy, and what is said to package dialect.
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
)

// router is the state that requests share.
type router struct {
	log                 *slog.Logger
	client              *client
	context, generation *group
	releaser            *releaser
	metrics             *metrics
	ready               atomic.Bool

	mu   sync.Mutex
	live map[*flow]struct{}
}

// Run serves until ctx ends, and then returns nil. It binds its port at once, and
// answers 503 until every worker is healthy and it has logged "ready".
func Run(ctx context.Context, cfg config.Disagg, log *slog.Logger) error {
	if err := checkAddresses(cfg); err != nil {
		return err
	}
	listener, url, err := api.Listen(cfg.Hostname, cfg.Port)
	if err != nil {
		return err
	}
	r := newRouter(cfg, log)
	defer r.client.close()
	defer r.releaser.close()

	group, running := errgroup.WithContext(ctx)
	group.Go(func() error { return api.Serve(running, listener, r.handler(), log) })
	group.Go(func() error {
		if err := r.awaitWorkers(running, cfg.ServerStartTimeout); err != nil {
			return err
		}
		r.ready.Store(true)
		log.Info("ready", "url", url, "context", cfg.ContextServers.URLs, "generation", cfg.GenerationServers.URLs)
		return nil
	})
	if err := group.Wait(); ctx.Err() == nil {
		return err
	}
	return nil
}

func checkAddresses(cfg config.Disagg) error {
	const message = "%s.urls lists no worker: give each one's host:port there, or let baton up start them"
	if len(cfg.ContextServers.URLs) == 0 {
		return fmt.Errorf(message, "context_servers")
	}
	if len(cfg.GenerationServers.URLs) == 0 {
		return fmt.Errorf(message, "generation_servers")
	}
	return nil
}

func newRouter(cfg config.Disagg, log *slog.Logger) *router {
	r := &router{log: log, client: newClient(cfg.RequestTimeout), live: map[*flow]struct{}{}}
	r.metrics = newMetrics(r.activeRequests)
	r.context = newGroup("context", cfg.ContextServers.URLs, r.metrics.callCounters("ctx", "context"))
	r.generation = newGroup("generation", cfg.GenerationServers.URLs, r.metrics.callCounters("gen", "generation"))
	r.releaser = newReleaser(r.client, log)
	return r
}

func (r *router) workers() []*worker { return slices.Concat(r.context.workers, r.generation.workers) }

func (r *router) handler() http.Handler {
	mux := api.NewMux(r.metrics.registry)
	mux.Handle(http.MethodGet, api.HealthPath, r.route(health))
	mux.Handle(http.MethodGet, api.ModelsPath, r.route(r.models))
	for _, endpoint := range []api.Endpoint{api.Completions, api.Chat} {
		mux.Handle(http.MethodPost, string(endpoint), r.route(func(to *api.Responder, request *http.Request) error {
			return r.generate(endpoint, to, request)
		}))
	}
	return mux
}

// track lists f as live until the returned function is called.
func (r *router) track(f *flow) (done func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.live[f] = struct{}{}
	return func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.live, f)
	}
}

func (r *router) activeRequests() float64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	return float64(len(r.live))
}
