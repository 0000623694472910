//go:build integration

package e2e

import (
	"os"
	"testing"
)

func TestIntegrationTheOpenAIClientRunsAToolLoop(t *testing.T) {
	worker := func() server { return startWorker(t, realModel, "", "--threads", "1") }
	c := cluster{t: t, context: worker(), generation: worker(), reference: worker()}
	c.router = startRouter(t, []string{c.context.address()}, []string{c.generation.address()}, routerYAML{})
	run(t, checkout, os.Getenv("BATON_TEST_PYTHON"), "-B", "tools/openai_tools.py", c.router.url, c.reference.url)
	expectHandedOver(c.generation)
	c.expectClean()
}
