package router

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"time"

	"baton/internal/api"
	"baton/internal/config"
	"baton/internal/router/dialect"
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

// profileOf returns a profile that suits the schedule style, and asks the worker for it if need be.
func (r *router) profileOf(ctx context.Context, w *worker) (dialect.Profile, error) {
	expires := r.generationFirst() && w.group.role == placement.Context
	if known := w.known.Load(); known != nil && (!expires || time.Since(known.at) < endpointLifetime) {
		return known.profile, nil
	}
	profile, err := r.askProfile(ctx, w)
	if err == nil && r.generationFirst() {
		if unfit := profile.CheckGenerationFirst(w.group.role == placement.Context); unfit != nil {
			err = w.errorf(http.StatusBadGateway, "cannot serve: %v", unfit)
		}
	}
	if failure, ok := errors.AsType[*callError](err); ok {
		failure.unsent = true // the request that was to follow, that is
	}
	if err != nil {
		return profile, err
	}
	w.packsIDs.Store(false)
	w.known.Store(&learned{profile, time.Now()})
	return profile, nil
}

func (r *router) askProfile(ctx context.Context, w *worker) (dialect.Profile, error) {
	body, err := r.client.get(ctx, w, api.ServerInfoPath)
	failure, failed := errors.AsType[*callError](err)
	switch {
	case !failed:
		return dialect.ParseServerInfo(body), err
	case failure.workerStatus == 0 || failure.workerStatus == http.StatusServiceUnavailable:
		return dialect.Profile{}, err
	}
	return dialect.Profile{Old: failure.workerStatus == http.StatusNotFound}, nil
}

func (r *router) generationFirst() bool {
	return r.cfg.ScheduleStyle == config.GenerationFirst && len(r.context.workers) > 0
}

// packsIDs reports whether to ask a context worker for a chat's ids in base64.
func (r *router) packsIDs(w *worker) bool {
	isOld := func(w *worker) bool {
		known := w.known.Load()
		return known == nil || known.profile.Old
	}
	return r.cfg.GenTokidsCtxbytes && (w.isBaton.Load() || w.packsIDs.Load()) && !slices.ContainsFunc(r.generation.workers, isOld)
}
