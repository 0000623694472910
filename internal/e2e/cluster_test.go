package e2e

import (
	"cmp"
	"encoding/json/v2"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"baton/internal/testmodel"
	"baton/internal/testproc"
)

func TestMain(m *testing.M) { testproc.Main(m) }

// Leases and timeouts are far longer than patience, so whatever a test sees
// happen has happened promptly, without waiting for a timer.
const (
	patience  = 30 * time.Second
	longLease = "cache_transceiver_config: {kv_transfer_timeout_ms: 600000}\n"
)

const (
	receivedBytes   = "baton_kv_received_bytes_total"
	recomputed      = "baton_kv_recomputed_total"
	pinnedBlocks    = "baton_kv_pinned_blocks"
	holds           = "baton_kv_holds"
	waiting         = "trtllm_num_requests_waiting"
	generatedTokens = "trtllm_generation_tokens_total"
)

// server is a running worker or router.
type server struct {
	t       testing.TB
	url     string
	process *testproc.Process
	args    []string    // all but the port
	header  http.Header // goes with each request to generate
}

func startServer(t testing.TB, port string, args []string) server {
	t.Helper()
	process := testproc.Start(t, append(slices.Clip(args), "--port", port)...)
	return server{t: t, url: process.URL(), process: process, args: args}
}

func (s server) address() string { return strings.TrimPrefix(s.url, "http://") }

func (s server) port() string { return s.url[strings.LastIndex(s.url, ":")+1:] }

func (s server) withHeader(header http.Header) server {
	s.header = header
	return s
}

// restart kills s, unless it is dead already, and starts it again on the same port.
func (s *server) restart() {
	s.t.Helper()
	s.process.Kill()
	http.DefaultClient.CloseIdleConnections()
	poster.CloseIdleConnections()
	*s = startServer(s.t, s.port(), s.args)
}

func startWorker(t testing.TB, model, yaml string, flags ...string) server {
	t.Helper()
	if !strings.Contains(yaml, "cache_transceiver_config") {
		yaml = longLease + yaml
	}
	args := []string{"serve", model, "--host", "127.0.0.1", "--config", testproc.WriteFile(t, "worker.yaml", yaml)}
	return startServer(t, "0", append(args, flags...))
}

// routerYAML is more for the router's file: unindented lines for the top level and for each section.
type routerYAML struct{ top, context, generation string }

func startRouter(t testing.TB, context, generation []string, more ...routerYAML) server {
	t.Helper()
	section := func(name string, addresses []string) string {
		return fmt.Sprintf("\n%s:\n  num_instances: %d\n  urls: %s", name, len(addresses), mustMarshal(addresses))
	}
	indented := func(lines string) string { return strings.ReplaceAll("\n"+lines, "\n", "\n  ") }
	file := routerYAML{"hostname: 127.0.0.1", section("context_servers", context), section("generation_servers", generation)}
	for _, m := range more {
		file = routerYAML{file.top + "\n" + m.top, file.context + indented(m.context), file.generation + indented(m.generation)}
	}
	path := testproc.WriteFile(t, "disagg.yaml", file.top+file.context+file.generation+"\n")
	return startServer(t, "0", []string{"disaggregated", "-c", path, "-r", "600"})
}

// layout is a model, the YAML of each worker, and more for the router's. The model is the tiny Llama unless set.
type layout struct {
	model, context, generation string
	router                     routerYAML
}

// cluster is a pair behind a router, and an aggregated worker to compare it with.
type cluster struct {
	t                                      *testing.T
	router, context, generation, reference server
}

func (l layout) start(t *testing.T) cluster {
	t.Helper()
	model := cmp.Or(l.model, testmodel.Dir(t, "llama"))
	c := cluster{
		t:          t,
		context:    startWorker(t, model, l.context),
		generation: startWorker(t, model, l.generation),
		reference:  startWorker(t, model, "kv_cache_config: {enable_block_reuse: false}"),
	}
	c.router = startRouter(t, []string{c.context.address()}, []string{c.generation.address()}, l.router)
	return c
}

// metric sums the series of one name, unless it is given with its labels.
func (s server) metric(series string) (sum float64) {
	s.t.Helper()
	response, err := http.Get(s.url + "/prometheus/metrics")
	if err != nil {
		s.t.Fatal(err)
	}
	defer func() { _ = response.Body.Close() }()
	text, err := io.ReadAll(response.Body)
	if err != nil {
		s.t.Fatal(err)
	}
	matches := regexp.MustCompile(`(?m)^`+regexp.QuoteMeta(series)+`(?:\{.*\})? (\S+)$`).FindAllSubmatch(text, -1)
	if matches == nil {
		s.t.Fatalf("no series %s in\n%s", series, text)
	}
	for _, match := range matches {
		value, err := strconv.ParseFloat(string(match[1]), 64)
		if err != nil {
			s.t.Fatal(err)
		}
		sum += value
	}
	return sum
}

func (s server) await(series string, reached func(float64) bool) {
	s.t.Helper()
	// The pauses grow, since a scrape costs milliseconds of the cores that the servers need.
	for began := time.Now(); !reached(s.metric(series)); time.Sleep(min(2*time.Millisecond+time.Since(began)/8, 25*time.Millisecond)) {
		if time.Since(began) > patience {
			s.t.Fatalf("%s on %s stays at %g", series, s.url, s.metric(series))
		}
	}
}

func zero(value float64) bool     { return value == 0 }
func positive(value float64) bool { return value > 0 }

// expectClean waits until nothing is pinned, held or in progress, and then sends a new request.
func (c cluster) expectClean() {
	c.t.Helper()
	c.router.await("baton_router_active_requests", zero)
	for _, worker := range []server{c.context, c.generation} {
		for _, series := range []string{waiting, pinnedBlocks, holds} {
			worker.await(series, zero)
		}
	}
	c.router.mustAsk(request{"prompt": []int{7, 8, 9}, "max_tokens": 2})
}

// expectHandedOver guards against a broken transport, which recomputing would hide.
func expectHandedOver(generation server) {
	generation.t.Helper()
	if bytes, failed := generation.metric(receivedBytes), generation.metric(recomputed); bytes == 0 || failed != 0 {
		generation.t.Errorf("%g bytes received, and %g hand-overs recomputed", bytes, failed)
	}
}

// editJSON changes a file of a model that testmodel.Copy made.
func editJSON(t *testing.T, model, name string, edit func(file map[string]any)) {
	t.Helper()
	path := filepath.Join(model, name)
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	var file map[string]any
	if err := json.Unmarshal(data, &file); err != nil {
		t.Fatal(err)
	}
	edit(file)
	if err := os.WriteFile(path, mustMarshal(file), 0o600); err != nil {
		t.Fatal(err)
	}
}

func mustMarshal(value any) []byte {
	data, err := json.Marshal(value)
	if err != nil {
		panic(err)
	}
	return data
}
