//go:build engines

package engines

import (
	"net/http"
	"os/exec"
	"strings"
	"testing"

	"baton/internal/api"
	"baton/internal/testproc"
)

// TestSimulator disaggregates over two of llm-d-inference-sim, which answer with the prompt.
func TestSimulator(t *testing.T) {
	var workers [2]server
	for i := range workers {
		port := testproc.QuietPort(t)
		workers[i] = launch(t, port, exec.Command(program(t, "BATON_TEST_SIMULATOR"), "--model", "m", "--port", port, "--mode", "echo", "--force-dummy-tokenizer"))
		workers[i].awaitHealth()
	}
	r := startRouter(t, pair, workers[0].address, workers[1].address)
	for _, form := range forms {
		expect(t, "chat", r.ask(api.Chat, `{"model":"m","messages":[{"role":"user","content":"one two three"}]`+form).texts, `["one two three"]`)
		expect(t, "choices of a list", r.ask(api.Completions, `{"model":"m","prompt":["a b","c d"],"n":2`+form),
			answer{texts: `["a b" "a b" "c d" "c d"]`, prompt: 4, completion: 8})
		status, _ := r.post(api.Completions, `{"model":"m","prompt":"`+strings.Repeat("long ", 2000)+`"`+form)
		expect(t, "status of a prompt that is too long", status, http.StatusBadRequest)
	}
	expect(t, "context calls", r.sum(api.MetricsPath, "ctx_total_requests_total"), 12)
	expect(t, "generation calls", r.sum(api.MetricsPath, "gen_total_requests_total"), 10)
	expect(t, "prefills with no ticket", r.sum(api.MetricsPath, "baton_router_unheld_prefills_total"), 0)
}
