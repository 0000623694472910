package e2e

import (
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"baton/internal/testmodel"
)

func (s server) fetch(path string) (status int, body string) {
	s.t.Helper()
	response, err := http.Get(s.url + path)
	if err != nil {
		s.t.Fatal(err)
	}
	defer func() { _ = response.Body.Close() }()
	text, err := io.ReadAll(response.Body)
	if err != nil {
		s.t.Fatal(err)
	}
	return response.StatusCode, string(text)
}

func (s server) get(path string) gjson.Result {
	s.t.Helper()
	status, body := s.fetch(path)
	if status != http.StatusOK {
		s.t.Fatalf("GET %s: %d %s", path, status, body)
	}
	return gjson.Parse(body)
}

func (s server) awaitStatus(path string, want int) {
	s.t.Helper()
	for deadline := time.Now().Add(patience); ; time.Sleep(10 * time.Millisecond) {
		status, body := s.fetch(path)
		if status == want {
			return
		} else if time.Now().After(deadline) {
			s.t.Fatalf("%s stays at %d: %s", path, status, body)
		}
	}
}

func TestTheRouterKnowsWhichWorkersAreDown(t *testing.T) {
	model := testmodel.Dir(t, "llama")
	context := startWorker(t, model, "")
	generation := []server{startWorker(t, model, ""), startWorker(t, model, ""), startWorker(t, model, "")}
	router := startRouter(t, []string{context.address()}, []string{generation[0].address(), generation[1].address(), generation[2].address()},
		routerYAML{top: "max_retries: 0", generation: "router: {type: load_balancing}"})
	if status, body := router.fetch("/server_info"); status != http.StatusOK || !strings.Contains(body, `"disaggregated_params":null`) {
		t.Errorf("/server_info: %d %s", status, body)
	}
	router.awaitStatus("/health_generate", http.StatusOK)

	for _, worker := range generation {
		worker.process.Kill()
	}
	router.awaitStatus("/health", http.StatusServiceUnavailable)
	router.awaitStatus("/health_generate", http.StatusInternalServerError)

	generation[1].restart()
	router.awaitStatus("/health", http.StatusOK)
	for seed := range 6 {
		router.mustAsk(randomPrompt(seed, 10).with(request{"max_tokens": 2}))
	}
	expectHandedOver(generation[1])
	context.await(holds, zero)
}
