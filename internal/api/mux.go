package api

import (
	"encoding/hex"
	"net/http"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"baton/internal/version"
)

// Mux routes requests, and refuses unknown paths and methods in OpenAI's shape.
type Mux struct {
	routes  *http.ServeMux
	methods map[string][]string // by path
}

// NewRegistry starts with the metrics of the process and the Go runtime.
func NewRegistry() *prometheus.Registry {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}), collectors.NewGoCollector())
	return registry
}

// NewMux serves the version and the given metrics from the start.
func NewMux(metrics prometheus.Gatherer) *Mux {
	m := &Mux{http.NewServeMux(), map[string][]string{}}
	m.routes.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		WriteError(w, Errorf(http.StatusNotFound, "there is no route %s: try %s or %s", Excerpt(r.URL.Path, quoteBytes), Chat, Completions))
	})
	m.Handle(http.MethodGet, VersionPath, func(w http.ResponseWriter, _ *http.Request) {
		_ = WriteJSON(w, http.StatusOK, map[string]string{"version": version.String()}) // fails only if the client has gone
	})
	scrape := promhttp.HandlerFor(metrics, promhttp.HandlerOpts{ErrorHandling: promhttp.ContinueOnError})
	m.Handle(http.MethodGet, MetricsPath, scrape.ServeHTTP)
	return m
}

// Handle adds a method to a path. All calls come before serving.
func (m *Mux) Handle(method, path string, handler http.HandlerFunc) {
	m.routes.HandleFunc(method+" "+path, handler)
	if m.methods[path] = append(m.methods[path], method); len(m.methods[path]) > 1 {
		return
	}
	m.routes.HandleFunc(path, func(w http.ResponseWriter, r *http.Request) {
		allowed := strings.Join(m.methods[path], ", ")
		w.Header().Set("Allow", allowed)
		WriteError(w, Errorf(http.StatusMethodNotAllowed, "%s takes %s, not %s", path, allowed, Excerpt(r.Method, quoteBytes)))
	})
}

func (m *Mux) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	// This covers handlers that write by themselves; a Responder renews it for each write.
	_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(writeTimeout)) // on failure, so will the write
	if w.Header().Get(RequestIDHeader) == "" {
		w.Header().Set(RequestIDHeader, "req-"+hex.EncodeToString(randomBytes(16)))
	}
	m.routes.ServeHTTP(w, r)
}
