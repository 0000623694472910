//go:build integration

package e2e

import (
	"fmt"
	"strings"
	"testing"
)

// Equal answers cannot show that a drafter works, so this also wants drafts accepted far more often than by chance.
func TestTrainedModelsAcceptDrafts(t *testing.T) {
	const story = "Once upon a time, there was a little girl who lived in a village near the forest. Once upon a time, there was"
	for model, yaml := range map[string]string{
		"openai-community/gpt2": "speculative_config: {decoding_type: DraftTarget, speculative_model: distilbert/distilgpt2, max_draft_len: 3, adaptive: false}",
		realModel:               readFile(t, checkout+"/examples/speculative.yaml"),
	} {
		t.Run(model, func(t *testing.T) {
			plain, drafting := startWorker(t, model, "", "--threads", "1"), startWorker(t, model, yaml, "--threads", "1")
			prompts := []string{story, "The capital of France is"}
			if model == realModel { // NGram needs text that repeats
				prompts[0] = strings.Repeat("The quiet baker repaired a red lamp near the old mill. ", 4) + "The quiet"
			}
			for i, prompt := range prompts {
				r := request{"prompt": prompt, "max_tokens": 32, "temperature": 0.3 * float64(i), "seed": 1, "logprobs": 1}
				drafting.expect(r, plain.mustAsk(r).outcome)
			}
			accepted, drafted := drafting.metric(acceptedTokens), drafting.metric(draftTokens)
			report := fmt.Sprintf("%g of %g draft tokens accepted", accepted, drafted)
			if t.Log(report); accepted <= drafted/5 {
				t.Error(report)
			}
		})
	}
}
