package e2e

import (
	"encoding/json/jsontext"
	"fmt"
	"testing"

	"baton/internal/testmodel"
)

// The template shows no tools, so the prompt teaches them in the form of a parser that only the
// workers were told of. The router must arrive at the same ids to find the warm worker.
func TestARouterFindsTheCacheOfTaughtTools(t *testing.T) {
	yaml := fmt.Sprintf("kv_cache_config: {tokens_per_block: %d}", routingBlock)
	worker := func() server { return startWorker(t, testmodel.Dir(t, "llama"), yaml, "--tool_parser", "mistral") }
	cold, warm, generation := worker(), worker(), worker()
	taught := chat("Which of the two workers has read this prompt, with or without its tools, before the router began?").
		with(request{"tools": jsontext.Value(`[{"type":"function","function":{"name":"look_up"}}]`), "max_tokens": 2})
	requests := []request{taught, taught.with(request{"tool_choice": "none"})}
	for _, r := range requests {
		warm.mustAsk(r)
	}
	router := startRouter(t, []string{cold.address(), warm.address()}, []string{generation.address()},
		routerYAML{top: "router: {type: kv_cache_aware, track_routed_blocks: false}"})
	for _, r := range requests {
		expectWarm(router, r)
	}
	expectHandedOver(generation)
}
