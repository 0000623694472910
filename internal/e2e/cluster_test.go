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
	receivedBytes   = `baton_kv_received_bytes_total{transport="tcp"}`
	recomputed      = "baton_kv_recomputed_total"
	pinnedBlocks    = "baton_kv_pinned_blocks"
	holds           = "baton_kv_holds"
	waiting         = "trtllm_num_requests_waiting"
	generatedTokens = "trtllm_generation_tokens_total"
)

// server is a running worker or router.
type server struct {
	t   *testing.T
	url string
}

func (s server) address() string { return strings.TrimPrefix(s.url, "http://") }

func startWorker(t *testing.T, model, yaml string, flags ...string) server {
	t.Helper()
	if !strings.Contains(yaml, "cache_transceiver_config") {
		yaml = longLease + yaml
	}
	args := []string{"serve", model, "--host", "127.0.0.1", "--port", "0", "--config", testproc.WriteFile(t, "worker.yaml", yaml)}
	return server{t, testproc.Start(t, append(args, flags...)...).URL()}
}

func startRouter(t *testing.T, context, generation []string) server {
	t.Helper()
	section := func(name string, addresses []string) string {
		return fmt.Sprintf("%s: {num_instances: %d, urls: [\"%s\"]}\n", name, len(addresses), strings.Join(addresses, `", "`))
	}
	yaml := "hostname: 127.0.0.1\nport: 0\n" + section("context_servers", context) + section("generation_servers", generation)
	return server{t, testproc.Start(t, "disaggregated", "-c", testproc.WriteFile(t, "disagg.yaml", yaml), "-r", "600").URL()}
}

// layout is a model and the YAML of each worker. The model is the tiny Llama unless set.
type layout struct{ model, context, generation string }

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
	c.router = startRouter(t, []string{c.context.address()}, []string{c.generation.address()})
	return c
}

func (s server) metric(series string) float64 {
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
	match := regexp.MustCompile(`(?m)^` + regexp.QuoteMeta(series) + `(?:\{.*\})? (\S+)$`).FindSubmatch(text)
	if match == nil {
		s.t.Fatalf("no series %s in\n%s", series, text)
	}
	value, err := strconv.ParseFloat(string(match[1]), 64)
	if err != nil {
		s.t.Fatal(err)
	}
	return value
}

func (s server) await(series string, reached func(float64) bool) {
	s.t.Helper()
	for deadline := time.Now().Add(patience); !reached(s.metric(series)); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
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
