package e2e

import (
	"fmt"
	"strings"
	"testing"

	"baton/internal/testmodel"
	"baton/internal/testproc"
)

var conditional = routerYAML{top: "conditional_disagg_config: {max_local_prefill_length: 40}", generation: "router: {type: kv_cache_aware}"}

func TestConditionalFallsBackWhenTheGenerationWorkerCannotServeAlone(t *testing.T) {
	for name, c := range map[string]struct {
		generation      string
		generationCalls float64
	}{
		"it refuses the prompt": {"max_num_tokens: 16\nenable_chunked_prefill: false", 5},
		"it keeps no cache":     {"kv_cache_config: {enable_block_reuse: false}", 3},
	} {
		t.Run(name, func(t *testing.T) {
			cluster := layout{generation: c.generation, router: conditional}.start(t)
			r := randomPrompt(1, 100).with(request{"max_tokens": 4, "logprobs": 1})
			want := cluster.reference.mustAsk(r).outcome
			for _, form := range append(r.forms(), r) {
				cluster.router.expect(form, want)
				cluster.router.await("baton_router_active_requests", zero)
			}
			if first, second := cluster.router.metric(contextCalls), cluster.router.metric("gen_total_requests_total"); first != 3 || second != c.generationCalls {
				t.Errorf("%g context and %g generation calls, want 3 and %g", first, second, c.generationCalls)
			}
			cluster.expectClean()
		})
	}
}

func TestConditionalRefusesWorkersThatRenderDifferently(t *testing.T) {
	model := testmodel.Dir(t, "llama")
	context, generation := startWorker(t, model, `chat_template: "other {{ messages[0].content }}"`), startWorker(t, model, "")
	file := fmt.Sprintf("port: 0\n%s\ncontext_servers: {urls: [%q]}\ngeneration_servers: {urls: [%q], %s}\n",
		conditional.top, context.address(), generation.address(), conditional.generation)
	router := testproc.Start(t, "disaggregated", "-c", testproc.WriteFile(t, "disagg.yaml", file))
	if router.Wait() == 0 || !strings.Contains(router.Log(), "differ in tokenizer or chat template") {
		t.Error("the router did not say why it cannot serve")
	}
}
