package discovery

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/goleak"

	"baton/internal/access"
	"baton/internal/api"
	"baton/internal/config"
	"baton/internal/testproc"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// server is what a router and a worker have in common here.
type server struct {
	t       *testing.T
	options Options
	metrics *prometheus.Registry

	mu     sync.Mutex
	logged strings.Builder
}

func newServer(t *testing.T, keys config.Access) *server {
	t.Helper()
	s := &server{t: t, metrics: prometheus.NewRegistry()}
	log := slog.New(slog.NewTextHandler(s, nil))
	guard, err := access.New(keys, log)
	if err != nil {
		t.Fatal(err)
	}
	s.options = Options{guard, s.metrics, log}
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(s.log())
		}
	})
	return s
}

func (s *server) Write(line []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.logged.Write(line)
}

func (s *server) log() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.logged.String()
}

func (s *server) awaitLog(text string, times int) {
	s.t.Helper()
	testproc.Until(s.t, "the log has "+text, func() bool { return strings.Count(s.log(), text) >= times })
}

func (s *server) counter(name string) float64 {
	families, _ := s.metrics.Gather()
	for _, family := range families {
		if family.GetName() == name {
			return family.GetMetric()[0].GetCounter().GetValue()
		}
	}
	return -1
}

// background runs until the test ends, or the returned function is called.
func background(t *testing.T, run func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { run(ctx) })
	stop = func() { cancel(); running.Wait() }
	t.Cleanup(stop)
	return stop
}

func serveOn(t *testing.T, host string, handler http.Handler) *httptest.Server {
	t.Helper()
	listener, err := net.Listen("tcp", net.JoinHostPort(host, "0"))
	if err != nil {
		t.Fatal(err)
	}
	s := &httptest.Server{Listener: listener, Config: &http.Server{Handler: handler}}
	s.Start()
	t.Cleanup(s.Close)
	return s
}

// simulatedRouter runs a Source, and remembers every list that it gets.
type simulatedRouter struct {
	*server
	url    string
	source *Source
	lists  []string
}

func startRouter(t *testing.T, host string, fleet config.Fleet, keys config.Access) *simulatedRouter {
	t.Helper()
	r := &simulatedRouter{server: newServer(t, keys)}
	var err error
	if r.source, err = NewSource(config.Disagg{Fleet: fleet}, r.options); err != nil {
		t.Fatal(err)
	}
	mux := api.NewGuardedMux(r.options.Guard, r.metrics)
	r.source.Mount(mux)
	r.url = serveOn(t, host, mux).URL
	background(t, func(ctx context.Context) {
		r.source.Run(ctx, func(members []Member) {
			r.mu.Lock()
			defer r.mu.Unlock()
			r.lists = append(r.lists, spell(members))
		})
	})
	return r
}

func spell(members []Member) string {
	var words []string
	for _, m := range members {
		words = append(words, fmt.Sprint(roleNames[m.Role], "@", m.Address()))
	}
	return strings.Join(words, " ")
}

func (r *simulatedRouter) history() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.lists)
}

func (r *simulatedRouter) await(members ...string) {
	r.t.Helper()
	want := strings.Join(members, " ")
	testproc.Until(r.t, "the members are "+want, func() bool {
		lists := r.history()
		return len(lists) > 0 && lists[len(lists)-1] == want
	})
}

// simulatedWorker answers probes, and runs a Registration.
type simulatedWorker struct {
	*server
	*Registration
	http     *httptest.Server
	draining atomic.Bool
	probes   atomic.Int64
	stop     func()
}

func startWorker(t *testing.T, host, role string, fleet config.Fleet, keys config.Access) *simulatedWorker {
	t.Helper()
	w := &simulatedWorker{server: newServer(t, keys)}
	w.http = serveOn(t, host, http.HandlerFunc(func(to http.ResponseWriter, _ *http.Request) {
		if w.probes.Add(1); w.draining.Load() {
			to.WriteHeader(http.StatusServiceUnavailable)
		}
	}))
	var err error
	if w.Registration, err = NewRegistration(config.Worker{ServerRole: role, Fleet: fleet}, w.http.Listener.Addr(), w.options); err != nil {
		t.Fatal(err)
	}
	w.stop = background(t, w.Run)
	return w
}

func (w *simulatedWorker) as(role string) string { return role + "@" + w.http.Listener.Addr().String() }

func (w *simulatedWorker) drain() {
	w.draining.Store(true)
	w.stop()
}

const (
	ipv4, ipv6              = "127.0.0.1", "::1"
	asContext, asGeneration = config.RoleContext, config.RoleGeneration
)

var noKeys config.Access

// lasting is a cluster whose leases outlast any test, so that only a deletion removes a record.
func lasting(uri string) config.Fleet {
	return config.Fleet{Cluster: &config.Cluster{URI: uri, Name: "test", HeartbeatIntervalSec: 0.05, InactiveTimeoutSec: 3600}}
}

// wantLifeCycle takes a worker through its registration, two changes of role and a drain.
func wantLifeCycle(w *simulatedWorker, routers ...*simulatedRouter) {
	w.t.Helper()
	await := func(members ...string) {
		w.t.Helper()
		for _, r := range routers {
			r.await(members...)
		}
	}
	await(w.as(asContext))
	w.SetRole(asGeneration)
	await(w.as(asGeneration))
	w.SetRole("")
	await(w.as(asContext), w.as(asGeneration))
	for _, r := range routers {
		if lists := r.history(); slices.Contains(lists[1:], "") {
			w.t.Errorf("the worker was unlisted while its role changed: %q", lists)
		}
	}
	w.drain()
	await()
}
