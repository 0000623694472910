package e2e

import (
	"slices"
	"testing"

	"github.com/tidwall/gjson"

	"baton/internal/testmodel"
)

// promptIDs is the ids that a worker makes of a request's prompt.
func promptIDs(worker server, r request) (ids []int64) {
	worker.t.Helper()
	body, err := worker.read(worker.t.Context(), r.with(request{"disaggregated_params": request{"request_type": "context_only"}}))
	if err != nil {
		worker.t.Fatal(err)
	}
	for _, id := range gjson.Get(body, "prompt_token_ids").Array() {
		ids = append(ids, id.Int())
	}
	return ids
}

// scriptedModel returns a model and a request that it answers with text, one byte
// to a token, and those tokens. It finds what the tiny model says, and renames
// those tokens in a copy's vocabulary. No byte may occur twice in text.
func scriptedModel(t *testing.T, base request, text string) (model string, r request, ids []int64) {
	t.Helper()
	const lastSpecial = 9
	model = testmodel.Copy(t, "llama")
	worker := startWorker(t, model, "")
	prompt := promptIDs(worker, base)
	seed := 0
	for len(slices.Compact(slices.Sorted(slices.Values(ids)))) < len(text) || slices.Min(ids) <= lastSpecial {
		seed++
		ids = worker.mustAsk(request{"prompt": prompt, "seed": seed, "max_tokens": len(text), "ignore_eos": true, "detokenize": false}).TokenIDs
	}
	editJSON(t, model, "tokenizer.json", func(file map[string]any) {
		vocabulary := file["model"].(map[string]any)["vocab"].(map[string]any)
		for i, id := range ids {
			for name, other := range vocabulary {
				if wanted := byteToken(text[i]); other == float64(id) {
					vocabulary[name], vocabulary[wanted] = vocabulary[wanted], other
					break
				}
			}
		}
	})
	// The prompt goes as ids, because its text now means others.
	promptField := "prompt"
	if base["messages"] != nil {
		promptField = "prompt_token_ids"
	}
	return model, base.with(request{promptField: prompt, "seed": seed, "ignore_eos": true}), ids
}

// byteToken is a byte's name in a byte-level vocabulary: itself if it is printable, or else the next spare character.
func byteToken(b byte) string {
	spare := rune(256)
	for other := range rune(256) {
		printable := other > ' ' && other <= '~' || other > 0xA0 && other != 0xAD
		switch {
		case other == rune(b) && printable:
			return string(other)
		case other == rune(b):
			return string(spare)
		case !printable:
			spare++
		}
	}
	panic("unreachable")
}
