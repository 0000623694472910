//go:build integration

package e2e

import (
	"os"
	"testing"

	"github.com/tidwall/gjson"
)

func TestIntegrationTheOpenAIClientRunsAToolLoop(t *testing.T) {
	worker := func() server { return startWorker(t, realModel, "", "--threads", "1") }
	c := cluster{t: t, context: worker(), generation: worker(), reference: worker()}
	c.router = startRouter(t, []string{c.context.address()}, []string{c.generation.address()}, routerYAML{})
	run(t, checkout, os.Getenv("BATON_TEST_PYTHON"), "-B", "tools/openai_tools.py", c.router.url, c.reference.url)
	output := run(t, "", "sh", "-c", c.router.example(t, "tools.md", "sh"))
	if gjson.Get(output, "choices.0.message.tool_calls.0.function.name").Str != "weather" {
		t.Errorf("the example printed %s", output)
	}
	expectHandedOver(c.generation)
	c.expectClean()
}
