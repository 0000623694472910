package e2e

import (
	"testing"

	"baton/internal/testmodel"
)

// The prompt is longer than kv_cache_config.max_tokens, and fits only because most layers keep a window of it.
func TestMaxAttentionWindowShrinksTheCacheAndTheHandOver(t *testing.T) {
	const (
		yaml       = "max_num_tokens: 16\nenable_chunked_prefill: true\nkv_cache_config: {max_attention_window: [9, 9, 9, 9, 4096], tokens_per_block: 4, max_tokens: 100}"
		tokenBytes = 2 * 2 * 8 * 2 // heads, key and value, head size, BF16
	)
	model := testmodel.EightHeads(t, 2)
	c := cluster{t: t, context: startWorker(t, model, yaml), generation: startWorker(t, model, yaml)}
	c.reference = startWorker(t, model, "kv_cache_config: {max_attention_window: [9, 9, 9, 9, 4096], enable_block_reuse: false}")
	c.router = startRouter(t, []string{c.context.address()}, []string{c.generation.address()})

	r := randomPrompt(1, 300).with(request{"max_tokens": 8, "temperature": 0, "logprobs": 2, "ignore_eos": true})
	c.router.expect(r, c.reference.mustAsk(r).outcome)
	if bytes := c.generation.metric(receivedBytes); bytes != (300+4*8)*tokenBytes {
		t.Errorf("%g bytes arrived, want those of 300 positions in one layer and of 8 in four", bytes)
	}
	expectHandedOver(c.generation)
	c.expectClean()
}
