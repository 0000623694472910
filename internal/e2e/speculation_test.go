package e2e

import (
	"fmt"
	"slices"
	"testing"

	"github.com/tidwall/gjson"

	"baton/internal/testmodel"
)

const (
	draftTokens    = "trtllm_spec_decode_num_draft_tokens_total"
	acceptedTokens = "trtllm_spec_decode_num_accepted_tokens_total"
)

// selfDrafting makes the tiny Llama its own drafter, so that every greedy draft is accepted.
func selfDrafting(t *testing.T) string {
	return fmt.Sprintf("speculative_config: {decoding_type: DraftTarget, speculative_model: %q, max_draft_len: 4, adaptive: false}\n", testmodel.Dir(t, "llama"))
}

func TestDraftsChangeNoAnswerAndAreCounted(t *testing.T) {
	const metrics = "return_perf_metrics: true\nperf_metrics_max_requests: 8\nenable_iter_perf_stats: true\n"
	c := layout{context: selfDrafting(t), generation: selfDrafting(t) + metrics}.start(t)
	greedy := randomPrompt(1, 30).with(request{"max_tokens": 16, "temperature": 0, "logprobs": 2})

	// The first token is the context worker's, and three steps give five each.
	body, err := c.router.read(t.Context(), greedy)
	if got := gjson.Get(body, "choices.0.avg_decoded_tokens_per_iter").Float(); err != nil || got != 4 {
		t.Errorf("avg_decoded_tokens_per_iter is %g, want 4: %v", got, err)
	}
	c.generation.expectMetric(draftTokens, 12)
	c.generation.expectMetric(acceptedTokens, 12)
	c.generation.expectMetric("trtllm_spec_decode_acceptance_length", 5)
	c.generation.expectMetric("trtllm_spec_decode_drafted_tokens_total", 12)
	c.generation.expectMetric("trtllm_spec_decode_accepted_tokens_total", 12)
	c.generation.expectMetric("trtllm_speculative_config_info", 1)
	if got := c.generation.metric("trtllm_spec_decode_draft_overhead"); got <= 0 || got >= 1 {
		t.Errorf("drafting took %g of the step", got)
	}
	for got, want := range map[string]string{
		c.generation.get("/perf_metrics").Get("0.perf_metrics.speculative_decoding").Raw: `{"acceptance_rate":1,"total_accepted_draft_tokens":12,"total_draft_tokens":12}`,
		c.generation.get("/metrics").Get("#.specDecodingStats.numAcceptedTokens").Raw:    "[4,4,4]",
		c.router.get("/baton/requests").Get("requests.0.accepted_tokens").Raw:            "12",
	} {
		if got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}

	c.router.mustAsk(greedy.streamed())
	for _, s := range []server{c.router, c.generation} {
		if got := s.get("/baton/requests").Get("requests.1.[streamed,draft_tokens,accepted_tokens]").Raw; got != "[true,12,12]" {
			t.Errorf("a stream's record on %s has %s", s.url, got)
		}
	}

	whole := c.expectReference(greedy)
	for _, at := range []int{2, 3, 5, 6} { // inside a run, at its end, and after it
		c.expectReference(greedy.with(request{"max_tokens": at + 1}))
		if stop := whole.deltas[at]; stop != "" {
			c.expectReference(greedy.with(request{"stop": stop}))
		}
	}
	choices := greedy.with(request{"n": 3, "temperature": 0.3, "presence_penalty": 0.5})
	if got, want := c.expectReference(choices).deltas, c.reference.mustAsk(choices.streamed()).deltas; !slices.Equal(got, want) {
		t.Errorf("the events are %q, and without drafts %q", got, want)
	}
	expectHandedOver(c.generation)
	c.expectClean()
}

// The stream is cut inside an accepted run, and goes on with a worker that drafts otherwise.
func TestAStreamWithDraftsOutlivesItsWorker(t *testing.T) {
	c := startValved(t, routerYAML{}, selfDrafting(t), "speculative_config: {decoding_type: NGram, adaptive: false}")
	r := longAnswer.with(request{"n": 2, "temperature": 0.1}).streamed()
	for _, events := range []int{4, 7, 13} {
		c.expectDespite(r, events, func(*server) bool { return false })
	}
	c.router.expectMetric(resumes+`{numerics="equal"}`, 3)
	if c.generation[0].metric(acceptedTokens) == 0 || c.generation[1].metric(draftTokens) == 0 {
		t.Error("a worker made no drafts")
	}
	expectHandedOver(*c.generation[0])
}
