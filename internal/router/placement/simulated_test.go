package placement

import (
	"context"
	"encoding/json/v2"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/prometheus/client_golang/prometheus"

	"baton/internal/api"
	"baton/internal/config"
	"baton/internal/kvcache"
)

// simulatedWorker answers as a Baton worker does, from a real pool without a model.
type simulatedWorker struct {
	mu        sync.Mutex
	options   kvcache.Options
	pool      *kvcache.Pool
	epoch     int
	tokenizer string // a folder, or empty
}

func newSimulatedWorker(blocks, tokensPerBlock, events int) *simulatedWorker {
	w := &simulatedWorker{options: kvcache.Options{Blocks: blocks, TokensPerBlock: tokensPerBlock, Reuse: true, Events: events}}
	w.restart()
	return w
}

func (w *simulatedWorker) restart() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.pool = kvcache.NewPool(w.options)
	w.epoch++
}

// begin takes room for a prompt. Its blocks are findable once finish is called.
func (w *simulatedWorker) begin(prompt []int32) (cached int, finish func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	var table kvcache.Table
	cached, ok := w.pool.Open(&table, prompt[:len(prompt)-1], len(prompt), 0)
	if !ok {
		panic("the prompt does not fit the simulated cache")
	}
	return cached, func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.pool.Advance(&table, prompt)
		w.pool.Release(&table, prompt)
	}
}

func (w *simulatedWorker) compute(prompt []int32) {
	_, finish := w.begin(prompt)
	finish()
}

func (w *simulatedWorker) contents() []uint64 {
	w.mu.Lock()
	defer w.mu.Unlock()
	return append([]uint64{}, w.pool.Snapshot()...)
}

func (w *simulatedWorker) ServeHTTP(to http.ResponseWriter, r *http.Request) {
	w.mu.Lock()
	defer w.mu.Unlock()
	to.Header().Set(api.WorkerHeader, "simulated")
	switch {
	case r.URL.Path == api.ServerInfoPath:
		answer(to, cacheInfo{TokensPerBlock: w.options.TokensPerBlock})
	case r.URL.Path == api.KVEventsPath:
		from, _ := strconv.ParseInt(r.FormValue("from"), 10, 64)
		answer(to, w.update(r.FormValue("epoch"), from))
	case r.URL.Path == api.TokenizerPath && w.tokenizer != "":
		files := map[string]string{}
		for _, name := range []string{"tokenizer.json", "tokenizer_config.json", "chat_template.jinja"} {
			if text, err := os.ReadFile(filepath.Join(w.tokenizer, name)); err == nil {
				files[name] = string(text)
			}
		}
		answer(to, files)
	default:
		http.NotFound(to, r)
	}
}

func (w *simulatedWorker) update(epoch string, from int64) api.KVUpdate {
	update := api.KVUpdate{Epoch: strconv.Itoa(w.epoch), TokensPerBlock: w.options.TokensPerBlock, Next: w.pool.Journal().Next()}
	events, complete := w.pool.Journal().Since(from)
	if !complete || epoch != update.Epoch {
		update.Snapshot = append([]uint64{}, w.pool.Snapshot()...)
		return update
	}
	for _, e := range events {
		if e.Kind == kvcache.Removed {
			update.Events = append(update.Events, api.KVEvent{Removed: e.Hashes})
		} else {
			update.Events = append(update.Events, api.KVEvent{Stored: e.Hashes})
		}
	}
	return update
}

func answer(to http.ResponseWriter, value any) {
	if err := json.MarshalWrite(to, value); err != nil {
		panic(err)
	}
}

// fleet is a Placer whose workers, w0, w1 and so on, are reached in memory and play both roles.
type fleet struct {
	*Placer
	registry *prometheus.Registry
	log      *lockedText
}

func newFleet(tb testing.TB, edit func(*config.Disagg), workers ...http.Handler) fleet {
	tb.Helper()
	cfg, byAddress := config.DefaultDisagg(), map[string]http.Handler{}
	for i, w := range workers {
		address := fmt.Sprint("w", i)
		if _, isEngine := w.(*simulatedEngine); isEngine {
			address += ":80"
		}
		byAddress[address] = w
		cfg.ContextServers.URLs = append(cfg.ContextServers.URLs, address)
	}
	cfg.GenerationServers.URLs = cfg.ContextServers.URLs
	edit(&cfg)
	f := fleet{registry: prometheus.NewRegistry(), log: &lockedText{}}
	var err error
	f.Placer, err = New(Options{
		Config: cfg, Metrics: f.registry, Log: slog.New(slog.NewTextHandler(f.log, nil)),
		FetchTokenizer: func(context.Context, string) (string, error) { return "", errors.New("there is no hub in tests") },
		RoundTrip: func(r *http.Request) (*http.Response, error) {
			if e, isEngine := byAddress[r.URL.Host].(*simulatedEngine); isEngine && e.stopped.Load() {
				return nil, syscall.ECONNREFUSED
			}
			recorder := httptest.NewRecorder()
			byAddress[r.URL.Host].ServeHTTP(recorder, r)
			return recorder.Result(), nil
		},
	})
	if err != nil {
		tb.Fatal(err)
	}
	f.dial = func(_ context.Context, _, address string) (net.Conn, error) {
		host, port, _ := net.SplitHostPort(address)
		return byAddress[host+":80"].(*simulatedEngine).connect(port)
	}
	f.SetWorkers(cfg.ContextServers.URLs, cfg.GenerationServers.URLs)
	return f
}

type lockedText struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *lockedText) Write(data []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(data)
}

func (l *lockedText) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}
