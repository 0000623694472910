package router

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"baton/internal/access"
	"baton/internal/api"
	"baton/internal/config"
	"baton/internal/telemetry"
)

// announcing is a simulated Baton worker whose status a test can change.
type announcing struct {
	*httptest.Server
	status atomic.Pointer[api.Status]
}

func newAnnouncing(t *testing.T, status api.Status, generate func(*announcing, http.ResponseWriter, *http.Request)) *announcing {
	a := &announcing{}
	a.status.Store(&status)
	a.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set(api.WorkerHeader, "test")
		w.Header().Set(api.StatusHeader, a.status.Load().Header())
		if r.URL.Path == string(api.Completions) {
			bodyOf(r)
			generate(a, w, r)
		}
	}))
	t.Cleanup(a.Close)
	return a
}

// startAlone has a router whose generation workers serve whole requests.
func startAlone(t *testing.T, workers ...*announcing) running {
	cfg := configure("")
	cfg.ContextServers.URLs, cfg.ContextServers.NumInstances, cfg.NoRetry = nil, 0, false
	for _, w := range workers {
		cfg.GenerationServers.URLs = append(cfg.GenerationServers.URLs, w.Listener.Addr().String())
	}
	return start(t, cfg)
}

var describedChunk = ":baton-origin 0 1 " + api.PackIDs([]int32{1, 2}) + "\n:baton-tokens 0 false " + api.PackIDs([]int32{7}) + "\n" + chunk

func finishing(_ *announcing, w http.ResponseWriter, r *http.Request) {
	if r.Header.Get(api.ResumeHeader) != "" {
		write(w, done)
	}
}

// C3: the engine is stuck while its HTTP server still answers.
func TestC3_AStuckEngineLosesItsStreamToOtherKernels(t *testing.T) {
	t.Parallel()
	stuck := newAnnouncing(t, api.Status{Epoch: "1", Fingerprint: "f", Kernels: "a"}, func(a *announcing, w http.ResponseWriter, r *http.Request) {
		write(w, describedChunk)
		a.status.Store(&api.Status{Epoch: "1", Fingerprint: "f", Kernels: "a", Stalled: config.DefaultDisagg().StallTimeout()})
		<-r.Context().Done()
	})
	r := startAlone(t, stuck, newAnnouncing(t, api.Status{Epoch: "2", Fingerprint: "f", Kernels: "b"}, finishing))
	_, stream := r.post(api.Completions, streamed)
	expect(t, "stream", stream, chunk+done)
	r.expectMetric(`baton_router_resumes_total{numerics="different"}`, 1)
	r.expectMetric(`baton_router_workers{role="generation"}`, 1)
	expect(t, "resumes in the record", r.lastRecord().Resumes, 1)
}

// C3: a context worker's engine sticks while an unstreamed call is with the generation worker.
func TestC3_AStuckHolderCostsOnlyTheCallsThatWaitForIt(t *testing.T) {
	t.Parallel()
	for _, hasFetched := range []bool{false, true} {
		holder := newAnnouncing(t, api.Status{Epoch: "1"}, func(_ *announcing, w http.ResponseWriter, r *http.Request) { holding(w, r) })
		var calls atomic.Int32
		called, finish := make(chan struct{}), make(chan struct{})
		generation := newAnnouncing(t, api.Status{Epoch: "2"}, func(_ *announcing, w http.ResponseWriter, r *http.Request) {
			if calls.Add(1) == 1 {
				if hasFetched {
					w.WriteHeader(http.StatusProcessing)
				}
				close(called)
				select {
				case <-finish:
				case <-r.Context().Done():
				}
			}
			write(w, `{"choices":[]}`)
		})
		cfg := configure(holder.Listener.Addr().String(), generation.Listener.Addr().String())
		cfg.NoRetry, cfg.StallTimeoutSec = false, 2
		r := start(t, cfg)
		var client sync.WaitGroup
		client.Go(func() {
			status, _ := r.post(api.Completions, plain)
			expect(t, "status", status, http.StatusOK)
		})
		receive(t, called)
		holder.status.Store(&api.Status{Epoch: "1", Stalled: cfg.StallTimeout()})
		wantedCalls := int32(2)
		if hasFetched {
			for !strings.Contains(r.get(telemetry.WorkersPath), "stalled") {
				time.Sleep(10 * time.Millisecond)
			}
			close(finish)
			wantedCalls = 1
		}
		client.Wait()
		expect(t, "calls to the generation worker", calls.Load(), wantedCalls)
	}
}

func TestNoTokenWaitsForOneThatHasNotArrived(t *testing.T) {
	next := ":baton-tokens 0 false " + api.PackIDs([]int32{8}) + "\n" + chunk
	r := startAlone(t, newAnnouncing(t, api.Status{Epoch: "1"}, func(_ *announcing, w http.ResponseWriter, r *http.Request) {
		stalling(describedChunk+next+next+next[:len(next)-1])(w, r)
	}))
	response, got := r.stream(api.Completions, streamed), make([]byte, 3*len(chunk))
	defer time.AfterFunc(patience, r.stop).Stop()
	_, _ = io.ReadFull(response.Body, got) // less fails the comparison
	expect(t, "stream", string(got), strings.Repeat(chunk, 3))
}

func TestAWorkerThatWasReplacedUnseenResumesNothing(t *testing.T) {
	t.Parallel()
	replaced := newAnnouncing(t, api.Status{Epoch: "2", Fingerprint: "old"}, func(a *announcing, w http.ResponseWriter, _ *http.Request) {
		a.status.Store(&api.Status{Epoch: "3", Fingerprint: "new"})
		w.Header().Set(api.StatusHeader, a.status.Load().Header())
		write(w, chunk+done)
	})
	leaving := newAnnouncing(t, api.Status{Epoch: "1", Fingerprint: "old"}, func(a *announcing, w http.ResponseWriter, _ *http.Request) {
		a.status.Store(&api.Status{Epoch: "1", Fingerprint: "old", Draining: true})
		write(w, describedChunk+`data: {"error":{"code":"`+api.CodeDraining+`"}}`+"\n\n")
	})
	r := startAlone(t, leaving, replaced)
	_, stream := r.post(api.Completions, streamed)
	expectErrorEvent(t, stream, "fingerprint")
	r.expectMetric(`baton_router_failovers_total{cause="died"}`, 0)
}

// I1: over 1,000 requests, workers close idle connections just as the router reuses them.
func TestI1_ClosedIdleConnectionsFailNothing(t *testing.T) {
	t.Parallel()
	type servedKey struct{}
	var answers atomic.Int32
	closing := func(next http.HandlerFunc) string {
		worker := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set(api.WorkerHeader, "test")
			if r.URL.Path != string(api.Completions) {
				return
			}
			if bodyOf(r); r.Context().Value(servedKey{}).(*atomic.Int32).Add(1) > 10 {
				panic(http.ErrAbortHandler)
			}
			next(w, r)
		}))
		worker.Config.ConnContext = func(ctx context.Context, _ net.Conn) context.Context {
			return context.WithValue(ctx, servedKey{}, new(atomic.Int32))
		}
		worker.Start()
		t.Cleanup(worker.Close)
		return worker.Listener.Addr().String()
	}
	cfg := configure(closing(holding), closing(func(w http.ResponseWriter, _ *http.Request) {
		answers.Add(1)
		_, _ = io.WriteString(w, `{"choices":[]}`)
	}))
	withRetries(0)(&cfg)
	r := start(t, cfg)
	var clients sync.WaitGroup
	for range 20 {
		clients.Go(func() {
			for range 50 {
				status, body := r.post(api.Completions, plain)
				if status != http.StatusOK {
					t.Errorf("got %d %s", status, body)
				}
			}
		})
	}
	clients.Wait()
	expect(t, "answers", answers.Load(), 1000)
	expect(t, "no connection broke", strings.Contains(r.get(api.MetricsPath), `{cause="broke"} 0`+"\n"), false)
}

func TestASlowReaderHoldsBackOnlyItsOwnWorkersWrites(t *testing.T) {
	t.Parallel()
	const endless = 256 << 20
	var written atomic.Int64
	blocked := make(chan struct{})
	flooding := func(w http.ResponseWriter, _ *http.Request) {
		defer close(blocked)
		burst := strings.Repeat(`data: {"choices":[],"pad":"`+strings.Repeat("x", 4000)+`"}`+"\n\n", 16)
		for control := http.NewResponseController(w); written.Load() < endless; written.Add(int64(len(burst))) {
			_ = control.SetWriteDeadline(time.Now().Add(200 * time.Millisecond))
			if _, err := io.WriteString(w, burst); err != nil {
				return
			}
		}
	}
	r, _, _ := startPair(t, foreign, holding, inTurn(flooding, answering(http.StatusOK, chunk+done)), func(cfg *config.Disagg) {
		cfg.Admission.MaxActive, cfg.Admission.MaxWaitMS = 1, int(patience.Milliseconds())
	})
	r.stream(api.Completions, streamed) // and never read
	receive(t, blocked)
	expect(t, "more was taken than sockets hold", written.Load() > endless/4, false)
	_, stream := r.post(api.Completions, streamed)
	expect(t, "another's stream", stream, chunk+done)
}

func TestWorkersGetTheInternalKeyAndNeverTheClients(t *testing.T) {
	r, contextWorker, generationWorker := startPair(t, baton, holding, receiving, func(cfg *config.Disagg) {
		cfg.APIKeys, cfg.InternalRequestAuthKey = []config.Secret{"client"}, "internal"
	})
	guard, err := access.New(config.Access{InternalRequestAuthKey: "internal"}, quiet.Log)
	expect(t, "error", err, nil)
	status, _ := r.post(api.Completions, streamed)
	expect(t, "without a key", status, http.StatusUnauthorized)
	r.url = strings.Replace(r.url, "//", "//anyone:client@", 1)
	status, _ = r.post(api.Completions, streamed)
	expect(t, "with one", status, http.StatusOK)
	for _, worker := range []*standIn{contextWorker, generationWorker} {
		header := receive(t, worker.calls).header
		expect(t, "it opens an internal route", guard.Check(access.Internal, &http.Request{Header: header}), nil)
		expect(t, "the client's key", strings.Contains(fmt.Sprint(header), "Basic"), false)
	}
}

func TestPerfMetricsTellFailuresAndLeaveOutTrials(t *testing.T) {
	first := newSimulatedSkewedWorker(t, held)
	cfg := configure(first.Listener.Addr().String(), newSimulatedSkewedWorker(t, `{"choices":[]}`).Listener.Addr().String())
	cfg.PerfMetricsMaxRequests = 10
	r := start(t, cfg)
	r.get(api.HealthGeneratePath)
	expect(t, "after a trial", r.get(telemetry.PerfMetricsPath), "[]")
	r.post(api.Completions, streamed) // whose stream ends too soon
	expect(t, "statuses", gjson.Get(r.get(telemetry.PerfMetricsPath), "#.baton.status").Raw, "[502]")
}
