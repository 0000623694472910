// Package router takes each request through a context worker and then a
// generation worker. It never sees KV: it watches the workers, picks them, relays
// their answers, moves a request whose worker fails, and frees the holds that nobody will fetch.
//
// Who is there is left to package discovery, who may enter to admission, who may be picked
// to failover, who is picked to placement, and what is said to dialect.
package router

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/errgroup"

	"baton/internal/access"
	"baton/internal/api"
	"baton/internal/config"
	"baton/internal/discovery"
	"baton/internal/router/admission"
	"baton/internal/router/dialect"
	"baton/internal/router/link"
	"baton/internal/router/perfjoin"
	"baton/internal/router/placement"
	"baton/internal/telemetry"
	"baton/internal/telemetry/tracing"
)

// router is the state that requests share.
type router struct {
	cfg      config.Disagg
	dialect  dialect.Dialect
	rules    *dialect.Rules
	log      *slog.Logger
	guard    *access.Guard
	source   *discovery.Source
	roster   roster
	gate     *admission.Gate
	placer   *placement.Placer
	ids      *requestIDs
	client   *client
	releaser *releaser
	live     liveRequests

	metrics *metrics
	unheld  prometheus.Counter
	// toldUnheld keeps the log from repeating that.
	toldUnheld sync.Once
	tracer     *tracing.Tracer
	records    *telemetry.Ring[telemetry.Request]
	joiner     *perfjoin.Joiner
	perf       perfMetrics

	// life ends after the drain. It bounds the probes, which no one request owns.
	life            context.Context
	ready, draining atomic.Bool
}

// Options are what a router needs besides its config.
type Options struct {
	Log *slog.Logger
	// FetchTokenizer returns the folder of the tokenizer with a name that the config
	// gives. Only policies that tokenize call it.
	FetchTokenizer func(ctx context.Context, name string) (dir string, err error)
}

// Run serves until ctx ends, finishes its requests, and returns nil. It binds its port
// at once, and answers 503 until it has its workers and has logged "ready".
func Run(ctx context.Context, cfg config.Disagg, o Options) error {
	paceCollector()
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
	listener, url, err := api.ListenGuarded(r.guard, access.Client, cfg.Hostname, cfg.Port, r.log)
	if err != nil {
		return err
	}
	if err := r.serveOn(ctx, listener, url); ctx.Err() == nil {
		return err
	}
	return nil
}

func (r *router) serveOn(ctx context.Context, listener net.Listener, url string) error {
	defer r.roster.watchers.Wait()
	life, end := context.WithCancel(context.WithoutCancel(ctx))
	defer end()
	group, running := errgroup.WithContext(life)
	r.life = running
	group.Go(func() error {
		select {
		case <-ctx.Done():
			if !errors.Is(context.Cause(ctx), api.ErrStopNow) {
				r.drain()
			}
			end()
		case <-running.Done():
		}
		return nil
	})
	listed := make(chan struct{})
	hasListed := sync.OnceFunc(func() { close(listed) })
	group.Go(func() error {
		defer hasListed()
		r.source.Run(running, func(members []discovery.Member) {
			r.setMembers(running, members)
			hasListed()
		})
		return nil
	})
	<-listed
	group.Go(func() error { return api.Serve(running, link.Listener{Listener: listener}, r.handler(), r.log) })
	group.Go(func() error {
		if err := r.prepare(running, url); err != nil {
			return err
		}
		r.ready.Store(true)
		r.log.Info("ready", "url", url, "context", addressesOf(r.view().Context), "generation", addressesOf(r.view().Generation))
		group.Go(func() error { return r.keepCollecting(running) })
		r.placer.Run(running)
		return nil
	})
	return group.Wait()
}

// discovers says that the workers are not all in the file.
func discovers(cfg *config.Disagg) bool {
	return cfg.HasStore() || cfg.ContextServers.Kubernetes != nil || cfg.GenerationServers.Kubernetes != nil
}

func checkAddresses(cfg config.Disagg) error {
	const message = "%s.urls lists no worker: give each one's host:port there, or let baton up start them"
	switch {
	case discovers(&cfg):
	case len(cfg.ContextServers.URLs) == 0 && cfg.ContextServers.NumInstances > 0:
		return fmt.Errorf(message, "context_servers")
	case len(cfg.GenerationServers.URLs) == 0:
		return fmt.Errorf(message, "generation_servers")
	}
	return nil
}

func newRouter(cfg config.Disagg, o Options) (_ *router, err error) {
	spoken, err := dialectOf(&cfg)
	if err != nil {
		return nil, err
	}
	if cfg.BenchmarkGenOnly {
		cfg.ContextServers.URLs, cfg.ContextServers.NumInstances = nil, 0
		o.Log.Warn("this is the generation-only benchmark: no prompt is read, so the answers mean nothing")
	}
	if err := checkAddresses(cfg); err != nil {
		return nil, err
	}
	r := &router{
		cfg: cfg, dialect: spoken, rules: spoken.Rules(), log: o.Log, ids: newRequestIDs(cfg.NodeID), records: telemetry.NewRing[telemetry.Request](keptRecords),
		gate:   admission.New(cfg.Admission.MaxQueued, cmp.Or(time.Duration(cfg.Admission.MaxWaitMS)*time.Millisecond, cfg.RequestTimeout)),
		live:   liveRequests{requests: map[*http.Request]struct{}{}},
		roster: roster{workers: map[string]*worker{}},
	}
	if r.guard, err = access.New(cfg.Access, r.log); err != nil {
		return nil, err
	}
	r.client, r.metrics = newClient(r.guard, cfg.RequestTimeout), newMetrics()
	r.metrics.addFleet(r)
	r.unheld = r.metrics.counter("baton_router_unheld_prefills_total", "Prompts that a context worker read but kept no KV of, so that a generation worker read them again.")
	r.releaser = newReleaser(r.client, r.log)
	r.placer, err = placement.New(placement.Options{
		Config: cfg, RoundTrip: r.client.peers.RoundTrip, FetchTokenizer: o.FetchTokenizer, Metrics: r.metrics.registry, Log: r.log,
	})
	if err != nil {
		return nil, err
	}
	r.workerChanged()
	r.source, err = discovery.NewSource(cfg, discovery.Options{Guard: r.guard, Metrics: r.metrics.registry, Log: r.log})
	return r, err
}
