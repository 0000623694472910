package router

import (
	"context"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"baton/internal/api"
	"baton/internal/idle"
)

func TestStartWaitsForEveryWorker(t *testing.T) {
	var probes atomic.Int32
	loading := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if probes.Add(1) <= 3 {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	}))
	defer loading.Close()
	start(t, configure(newStandIn(t, foreign, holding).address(), loading.Listener.Addr().String()))
	expect(t, "the router waited", probes.Load() > 3, true)
}

var quiet = Options{Log: slog.New(slog.DiscardHandler)}

func TestNothingIsServedBeforeReady(t *testing.T) {
	loading := httptest.NewServer(answering(http.StatusServiceUnavailable, "loading"))
	defer loading.Close()
	address := loading.Listener.Addr().String()
	waiting, err := newRouter(configure(address, address), quiet)
	if err != nil {
		t.Fatal(err)
	}
	defer waiting.client.close()
	listener, url, err := api.Listen("127.0.0.1", 0)
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	ended := make(chan error)
	go func() { ended <- waiting.serveOn(ctx, listener, url) }()
	defer func() {
		cancel()
		expect(t, "it never became ready", <-ended != nil, true)
	}()
	r := running{t: t, url: url}
	expectError(t, r.get(api.HealthPath), "waiting for its workers")
	expect(t, "cluster", r.get(clusterInfoPath), `{"is_ready":false,"server_lists":{"context":["`+address+`"],"generation":["`+address+`"]}}`)
	status, _ := r.post(api.Completions, plain)
	expect(t, "status", status, http.StatusServiceUnavailable)
}

func TestStartFailsClearly(t *testing.T) {
	unhealthy := httptest.NewServer(answering(http.StatusServiceUnavailable, "loading"))
	defer unhealthy.Close()
	address := unhealthy.Listener.Addr().String()
	cfg := configure(address, address)
	cfg.ServerStartTimeout = 50 * time.Millisecond
	if err := Run(t.Context(), cfg, quiet); err == nil || !strings.Contains(err.Error(), address) || !strings.Contains(err.Error(), "--server_start_timeout") {
		t.Errorf("with an unhealthy worker: %v", err)
	}
	if err := Run(t.Context(), configure(address), quiet); err == nil || !strings.Contains(err.Error(), "generation_servers.urls") {
		t.Errorf("with no generation worker: %v", err)
	}
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	expect(t, "cancelled while waiting", Run(cancelled, configure(address, address), quiet), nil)
}

type logFunc func(line string)

func (f logFunc) Write(line []byte) (int, error) { f(string(line)); return len(line), nil }

func TestAStartThatWaitsSaysForWhom(t *testing.T) {
	t.Parallel()
	var told atomic.Bool
	loading := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if !told.Load() {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	}))
	t.Cleanup(loading.Close)
	address := loading.Listener.Addr().String()
	startLogging(t, configure(address, address), logFunc(func(line string) {
		told.CompareAndSwap(false, strings.Contains(line, "missing=["+address+"] timeout=3m0s"))
	}))
	expect(t, "told", told.Load(), true)
}

func TestAProbeThatTheRoutersStopCutsBlamesNobody(t *testing.T) {
	t.Parallel()
	var ready atomic.Bool
	probed := make(chan struct{}, 1)
	slow := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if w.Header().Set(api.WorkerHeader, "test"); ready.Load() && r.URL.Path == api.HealthPath {
			idle.Wake(probed)
			<-r.Context().Done()
		}
	}))
	t.Cleanup(slow.Close)
	address := slow.Listener.Addr().String()
	r := startLogging(t, configure(address, address), logFunc(func(line string) {
		if strings.Contains(line, "a worker is down") {
			t.Error(line)
		}
	}))
	ready.Store(true)
	receive(t, probed)
	r.stop()
}
