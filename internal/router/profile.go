package router

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"
	"time"

	"baton/internal/config"
	"baton/internal/router/dialect"
	"baton/internal/router/failover"
	"baton/internal/router/placement"
)

// endpointLifetime is how long a ctx_info_endpoint is trusted without any sign
// of trouble. TensorRT-LLM gives none when it is stale: both legs just wait.
const endpointLifetime = 5 * time.Second

// learned is a worker's profile, and when it was asked.
type learned struct {
	profile dialect.Profile
	at      time.Time
}

// forget makes the next call to w ask for its profile first.
func (w *worker) forget() { w.known.Store(nil) }

// profileOf returns a profile that suits the role and the schedule style, and asks the worker for it if need be.
func (r *router) profileOf(ctx context.Context, w *worker, role placement.Role) (profile dialect.Profile, err error) {
	part := dialect.Part{Context: role == placement.Context, Paired: len(r.view().Context) > 0}
	part.Together = part.Paired && r.cfg.ScheduleStyle == config.GenerationFirst
	expires := part.Together && part.Context
	if known := w.known.Load(); known != nil && (!expires || time.Since(known.at) < endpointLifetime) {
		profile = known.profile
	} else {
		profile, err = r.learn(ctx, w)
	}
	if err == nil {
		if unfit := r.dialect.CheckFit(profile, part); unfit != nil {
			err = w.errorf(http.StatusBadGateway, "cannot serve: %v", unfit)
		}
	}
	if failure, ok := errors.AsType[*callError](err); ok {
		failure.unsent = true // the request that was to follow, that is
	}
	return profile, err
}

func (r *router) learn(ctx context.Context, w *worker) (dialect.Profile, error) {
	profile, err := r.askProfile(ctx, w)
	if err == nil {
		section := &r.cfg.ContextServers
		profile.BootstrapPort = cmp.Or(section.PortOf(section.BootstrapPorts, w.address), profile.BootstrapPort)
		w.packsIDs.Store(false)
		w.known.Store(&learned{profile, time.Now()})
		w.update(func(f *facts) { f.batchSize = profile.MaxBatchSize })
	}
	return profile, err
}

func (r *router) askProfile(ctx context.Context, w *worker) (dialect.Profile, error) {
	for _, path := range r.rules.InfoPaths {
		body, err := r.client.get(ctx, w, path)
		failure, failed := errors.AsType[*callError](err)
		switch {
		case !failed:
			return r.dialect.ParseInfo(body), err
		case failure.workerStatus == 0, failure.workerStatus == http.StatusServiceUnavailable,
			failure.workerStatus == http.StatusUnauthorized && (w.current().isBaton || r.cfg.Dialect != config.DialectTRTLLM):
			return dialect.Profile{}, err
		case failure.workerStatus != http.StatusNotFound:
			return dialect.Profile{}, nil
		}
	}
	return dialect.Profile{Old: true}, nil
}

// packsIDs reports whether to ask a context worker for a chat's ids in base64.
func (r *router) packsIDs(w *worker) bool {
	v := r.view()
	if !r.cfg.GenTokidsCtxbytes {
		return !v.hasForeign // among Baton's workers it only saves time
	}
	isOld := func(other failover.Worker) bool {
		known := v.at[other.Address].known.Load()
		return !other.Repeatable && (known == nil || known.profile.Old)
	}
	return (w.current().isBaton || w.packsIDs.Load()) && !slices.ContainsFunc(v.Generation, isOld)
}
