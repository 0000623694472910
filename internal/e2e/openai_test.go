//go:build integration

package e2e

import (
	"os"
	"testing"
)

func TestIntegrationTheOpenAIClientUsesEveryField(t *testing.T) {
	const allow = "allow_request_chat_template: true\n"
	worker := func(yaml string) server {
		return startWorker(t, realModel, allow+"scheduler_config: {waiting_queue_policy: priority}\n"+yaml, "--threads", "1")
	}
	c := cluster{t: t, context: worker(""), generation: worker(""), reference: worker("kv_cache_config: {enable_block_reuse: false}")}
	c.router = startRouter(t, []string{c.context.address()}, []string{c.generation.address()}, routerYAML{top: allow})
	run(t, checkout, os.Getenv("BATON_TEST_PYTHON"), "-B", "tools/openai_client.py", c.router.url, c.reference.url)
	expectHandedOver(c.generation)
	c.expectClean()
}
