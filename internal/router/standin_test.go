package router

import (
	"context"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"

	"baton/internal/api"
	"baton/internal/config"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// patience only turns a hang into a failure.
const patience = 20 * time.Second

// standIn is a simulated worker. It records what it is sent, and answers as its test says.
type standIn struct {
	*httptest.Server
	calls    chan call
	released chan string
	endpoint atomic.Value // its ctx_info_endpoint
}

type call struct {
	body   string
	header http.Header
}

// The two kinds of stand-in.
const (
	baton   = true
	foreign = false
)

func newStandIn(t *testing.T, isBaton bool, generate http.HandlerFunc) *standIn {
	s := &standIn{calls: make(chan call, 100), released: make(chan string, 100)}
	s.endpoint.Store("first")
	s.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Connection", "close") // so that a call to a closed stand-in is never taken to have reached it
		if isBaton {
			w.Header().Set(api.WorkerHeader, "test")
		}
		switch {
		case r.Method == http.MethodPost:
			body := bodyOf(r)
			s.calls <- call{body, r.Header}
			r.Body = io.NopCloser(strings.NewReader(body))
			generate(w, r)
		case r.Method == http.MethodDelete:
			s.released <- strings.TrimPrefix(r.URL.Path, api.HoldsPath)
			w.WriteHeader(http.StatusNoContent)
		case r.URL.Path == api.ServerInfoPath:
			write(w, `{"disaggregated_params":{"ctx_info_endpoint":["`+s.endpoint.Load().(string)+`"]}}`)
		case r.URL.Path == api.ModelsPath:
			write(w, `{"data":[{"id":"m"}]}`)
		}
	}))
	t.Cleanup(s.Close)
	return s
}

func (s *standIn) address() string { return s.Listener.Addr().String() }

func bodyOf(r *http.Request) string {
	body, _ := io.ReadAll(r.Body) // a cut body fails the test's comparison
	return string(body)
}

func write(w http.ResponseWriter, text string) {
	_, _ = io.WriteString(w, text) // the router may have hung up
	w.(http.Flusher).Flush()
}

func answering(status int, body string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(status)
		write(w, body)
	}
}

// stalling sends some bytes, if any, and then waits for the router to hang up.
func stalling(first string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if first != "" {
			write(w, first)
		}
		<-r.Context().Done()
	}
}

func withHandOver(outcome string, next http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set(api.HandOverHeader, outcome)
		next(w, r)
	}
}

func receive[T any](t *testing.T, from <-chan T) T {
	t.Helper()
	select {
	case v := <-from:
		return v
	case <-time.After(patience):
		t.Fatal("nothing came")
		panic("unreachable")
	}
}

func configure(contextAddress string, generationAddresses ...string) config.Disagg {
	cfg := config.DefaultDisagg()
	cfg.Hostname, cfg.Port = "127.0.0.1", 0
	cfg.DrainTimeoutSec = 0
	cfg.NoRetry = true // but in the tests of retries
	cfg.ContextServers.URLs, cfg.GenerationServers.URLs = []string{contextAddress}, generationAddresses
	return cfg
}

// running is a router under test.
type running struct {
	t    *testing.T
	url  string
	stop func() // returns once Run has, and so after every release
}

func start(t *testing.T, cfg config.Disagg) running {
	t.Helper()
	return startLogging(t, cfg, io.Discard)
}

func startLogging(t *testing.T, cfg config.Disagg, lines io.Writer) running {
	t.Helper()
	urls, result := make(chan string, 1), make(chan error, 1)
	log := slog.New(slog.NewTextHandler(lines, &slog.HandlerOptions{ReplaceAttr: func(_ []string, a slog.Attr) slog.Attr {
		if a.Key == "url" {
			urls <- a.Value.String()
		}
		return a
	}}))
	ctx, cancel := context.WithCancel(t.Context())
	go func() { result <- Run(ctx, cfg, Options{Log: log}) }()
	stop := sync.OnceFunc(func() {
		cancel()
		if err := receive(t, result); err != nil {
			t.Error(err)
		}
	})
	t.Cleanup(stop)
	return running{t, receive(t, urls), stop}
}

func startPair(t *testing.T, isBaton bool, onContext, onGeneration http.HandlerFunc, changes ...func(*config.Disagg)) (r running, contextWorker, generationWorker *standIn) {
	t.Helper()
	contextWorker, generationWorker = newStandIn(t, isBaton, onContext), newStandIn(t, isBaton, onGeneration)
	cfg := configure(contextWorker.address(), generationWorker.address())
	for _, change := range changes {
		change(&cfg)
	}
	return start(t, cfg), contextWorker, generationWorker
}

// open always sends an extension header of the client's own, which must go nowhere.
func (r running) open(ctx context.Context, method, path, body string) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, method, r.url+path, strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set(api.RequestHeader, "seed=1&id=mine&time_ms=1&ticket=mine")
	return http.DefaultClient.Do(request)
}

func (r running) stream(endpoint api.Endpoint, body string) *http.Response {
	r.t.Helper()
	response, err := r.open(r.t.Context(), http.MethodPost, string(endpoint), body)
	if err != nil {
		r.t.Fatal(err)
	}
	r.t.Cleanup(func() { _ = response.Body.Close() })
	return response
}

func (r running) post(endpoint api.Endpoint, body string) (int, string) {
	r.t.Helper()
	response := r.stream(endpoint, body)
	return response.StatusCode, r.rest(response)
}

func (r running) get(path string) string {
	r.t.Helper()
	response, err := r.open(r.t.Context(), http.MethodGet, path, "")
	if err != nil {
		r.t.Fatal(err)
	}
	defer func() { _ = response.Body.Close() }()
	return r.rest(response)
}

func (r running) rest(response *http.Response) string {
	r.t.Helper()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		r.t.Fatal(err)
	}
	return string(body)
}
