package api

import (
	"encoding/hex"
	"net/http"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"baton/internal/access"
	"baton/internal/version"
)

// RoutesPath lists a server's routes, each with its class.
const RoutesPath = "/baton/routes"

// A Route is one row of a server's route table.
type Route struct {
	Method string       `json:"method"`
	Path   string       `json:"path"`
	Class  access.Class `json:"class"`
}

// Mux routes requests, and refuses unknown paths and methods in OpenAI's shape.
type Mux struct {
	guard   *access.Guard
	table   []Route
	routes  *http.ServeMux
	methods map[string][]string // by path
}

// NewRegistry starts with the metrics of the process and the Go runtime.
func NewRegistry() *prometheus.Registry {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}), collectors.NewGoCollector())
	return registry
}

// NewGuardedMux serves the version, the given metrics and its own route table from the start.
func NewGuardedMux(guard *access.Guard, metrics prometheus.Gatherer) *Mux {
	m := &Mux{guard: guard, routes: http.NewServeMux(), methods: map[string][]string{}}
	m.routes.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		WriteError(w, Errorf(http.StatusNotFound, "there is no route %s: try %s, or GET %s for the list", Excerpt(r.URL.Path, quoteBytes), Chat, RoutesPath))
	})
	m.Route(access.Open, http.MethodGet, VersionPath, func(w http.ResponseWriter, _ *http.Request) {
		_ = WriteJSON(w, http.StatusOK, map[string]string{"version": version.String()}) // fails only if the client has gone
	})
	scrape := promhttp.HandlerFor(metrics, promhttp.HandlerOpts{ErrorHandling: promhttp.ContinueOnError})
	m.Route(access.Client, http.MethodGet, MetricsPath, scrape.ServeHTTP)
	m.Route(access.Client, http.MethodGet, RoutesPath, func(w http.ResponseWriter, _ *http.Request) {
		_ = WriteJSON(w, http.StatusOK, m.table) // fails only if the client has gone
	})
	return m
}

// Route adds a method to a path, for callers of a class. All calls come before serving.
func (m *Mux) Route(class access.Class, method, path string, handler http.HandlerFunc) {
	m.table = append(m.table, Route{method, path, class})
	m.routes.HandleFunc(method+" "+path, func(w http.ResponseWriter, r *http.Request) {
		if err := m.guard.Check(class, r); err != nil {
			refuse(path, w, err)
			return
		}
		handler(w, r)
	})
	if m.methods[path] = append(m.methods[path], method); len(m.methods[path]) > 1 {
		return
	}
	m.routes.HandleFunc(path, func(w http.ResponseWriter, r *http.Request) {
		allowed := strings.Join(m.methods[path], ", ")
		w.Header().Set("Allow", allowed)
		WriteErrorAt(path, w, Errorf(http.StatusMethodNotAllowed, "%s takes %s, not %s", path, allowed, Excerpt(r.Method, quoteBytes)))
	})
}

// Home sends a browser that was given only the server's address on to a page.
func (m *Mux) Home(path string) {
	m.routes.Handle("GET /{$}", http.RedirectHandler(path, http.StatusFound))
}

func refuse(path string, w http.ResponseWriter, cause error) {
	w.Header().Add("WWW-Authenticate", `Basic realm="baton"`) // makes a browser ask for the key
	w.Header().Add("WWW-Authenticate", `Bearer realm="baton"`)
	WriteErrorAt(path, w, &Error{Status: http.StatusUnauthorized, Message: cause.Error(), Code: "invalid_api_key"})
}

func (m *Mux) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	// This covers handlers that write by themselves; a Responder renews it for each write.
	_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(writeTimeout)) // on failure, so will the write
	if w.Header().Get(RequestIDHeader) == "" {
		w.Header().Set(RequestIDHeader, "req-"+hex.EncodeToString(randomBytes(16)))
	}
	m.routes.ServeHTTP(w, r)
}
