package router

import (
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/tidwall/gjson"

	"baton/internal/api"
	"baton/internal/config"
)

func withRetries(count int) func(*config.Disagg) {
	return func(cfg *config.Disagg) { cfg.NoRetry, cfg.MaxRetries = false, count }
}

// inTurn gives each call to the next handler, and the rest to the last.
func inTurn(handlers ...http.HandlerFunc) http.HandlerFunc {
	var calls atomic.Int32
	return func(w http.ResponseWriter, r *http.Request) { handlers[min(int(calls.Add(1)), len(handlers))-1](w, r) }
}

func resetting(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }

var receiving = withHandOver(api.HandOverReceived, answering(http.StatusOK, chunk+done))

func requestIDOf(c call) string {
	return gjson.Get(c.body, "disaggregated_params.disagg_request_id").Raw
}

func (r running) expectMetric(name string, want int) {
	r.t.Helper()
	if line := name + " " + strconv.Itoa(want); !strings.Contains(r.get(api.MetricsPath), "\n"+line+"\n") {
		r.t.Errorf("the metrics lack %q", line)
	}
}

// The connection drops before the context worker replies. The next attempt has
// its own id and ticket, it is the one that is fetched, and the first one's hold is released.
func TestI2_ARepeatedContextCallIsANewAttempt(t *testing.T) {
	r, contextWorker, generationWorker := startPair(t, baton, inTurn(resetting, holding), receiving, withRetries(0))
	_, stream := r.post(api.Completions, streamed)
	expect(t, "stream", stream, chunk+done)
	first, second := receive(t, contextWorker.calls), receive(t, contextWorker.calls)
	expect(t, "same id or ticket", requestIDOf(first) == requestIDOf(second) || ticketOf(t, first) == ticketOf(t, second), false)
	expect(t, "fetched", ticketOf(t, receive(t, generationWorker.calls)), ticketOf(t, second))
	expect(t, "released", receive(t, contextWorker.released), ticketOf(t, first))
	r.expectMetric("ctx_retry_requests_total", 1)
	r.expectMetric("ctx_total_requests_total", 2)
	r.stop()
	expect(t, "further releases", len(contextWorker.released), 0)
}

func TestWhatIsRepeated(t *testing.T) {
	status := func(code int) http.HandlerFunc { return answering(code, "") }
	noRetry := func(cfg *config.Disagg) { cfg.NoRetry, cfg.MaxRetries = true, 3 }
	for name, c := range map[string]struct {
		onContext, onGeneration       http.HandlerFunc
		change                        func(*config.Disagg)
		contextCalls, generationCalls int
	}{
		"context 500":           {status(500), receiving, withRetries(1), 2, 0},
		"context 429":           {inTurn(status(429), holding), receiving, withRetries(1), 2, 1},
		"context 401":           {status(401), receiving, withRetries(1), 1, 0},
		"context 422":           {status(422), receiving, withRetries(1), 1, 0},
		"no max_retries":        {status(500), receiving, withRetries(0), 1, 0},
		"resets":                {resetting, receiving, withRetries(1), 6, 0},
		"resets with no retry":  {resetting, receiving, noRetry, 1, 0},
		"generation 500":        {holding, status(500), withRetries(1), 2, 2},
		"generation reset":      {holding, resetting, withRetries(1), 6, 6},
		"generation mid-stream": {holding, aborting(chunk), withRetries(1), 1, 1},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r, contextWorker, generationWorker := startPair(t, foreign, c.onContext, c.onGeneration, c.change)
			r.post(api.Completions, streamed)
			expect(t, "calls", [2]int{len(contextWorker.calls), len(generationWorker.calls)}, [2]int{c.contextCalls, c.generationCalls})
		})
	}
}

func TestARetryGoesToAnotherWorker(t *testing.T) {
	for _, style := range []func(*config.Disagg){asItIs, generationFirst} {
		failing, dead := newStandIn(t, baton, answering(http.StatusInternalServerError, "")), newStandIn(t, baton, receiving)
		// It does not claim to have got the KV, since a failing context worker gives none.
		generating := answering(http.StatusOK, chunk+done)
		r, _, _ := startPair(t, baton, holding, generating, withRetries(1), style, func(cfg *config.Disagg) {
			cfg.ContextServers.URLs = append([]string{failing.address()}, cfg.ContextServers.URLs...)
			cfg.GenerationServers.URLs = append(cfg.GenerationServers.URLs, dead.address())
		})
		dead.Close()
		for range 6 {
			_, stream := r.post(api.Completions, streamed)
			expect(t, "stream", stream, chunk+done)
		}
		scraped := r.get(api.MetricsPath)
		expect(t, "no context call was repeated", strings.Contains(scraped, "\nctx_retry_requests_total 0\n"), false)
		// A probe, or an attempt whose other leg failed first, may find the dead worker at no cost of a repeat.
		isRepeated := !strings.Contains(scraped, "\ngen_retry_requests_total 0\n")
		isKnownDown := strings.Contains(scraped, `baton_router_worker_up{role="generation",worker="`+dead.address()+`"} 0`)
		expect(t, "the dead worker was noticed", isRepeated || isKnownDown, true)
	}
}
