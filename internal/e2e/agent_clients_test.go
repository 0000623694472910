//go:build integration

package e2e

import (
	"os"
	"testing"
)

func TestIntegrationTheMessagesAndResponsesClientsRunAToolLoop(t *testing.T) {
	context, generation := startWorker(t, realModel, "", "--threads", "1"), startWorker(t, realModel, "", "--threads", "1")
	router := startRouter(t, []string{context.address()}, []string{generation.address()}, routerYAML{top: "api_keys: [any]"})
	run(t, checkout, os.Getenv("BATON_TEST_PYTHON"), "-B", "tools/agent_clients.py", router.url, "any")
	expectHandedOver(generation)
}
