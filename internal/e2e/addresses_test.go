package e2e

import (
	"fmt"
	"net"
	"strconv"
	"strings"
	"testing"

	"baton/internal/testmodel"
	"baton/internal/testproc"
)

// The router knows the worker by its number, so a name can only come from advertise_host.
func TestHandOversUseTheAdvertisedHostAndTheFixedPorts(t *testing.T) {
	port := twoQuietPorts(t)
	yaml := fmt.Sprintf("advertise_host: localhost\ncache_transceiver_config: {port: %d, kv_transfer_timeout_ms: 600000}\n", port)
	c := layout{context: yaml + parallel(1, 2)}.start(t)
	for rank := range 2 {
		conn, err := net.Dial("tcp", fmt.Sprint("127.0.0.1:", port+rank))
		if err != nil {
			t.Fatalf("rank %d does not listen on its port: %v", rank, err)
		}
		_ = conn.Close()
	}
	if info := c.context.get("/server_info").Raw; !strings.Contains(info, fmt.Sprintf("localhost:%s/%d/", c.context.port(), port)) {
		t.Errorf("the worker advertises %s", info)
	}
	for seed, style := range []string{"context_first", "generation_first"} {
		c.router = startRouter(t, []string{c.context.address()}, []string{c.generation.address()}, routerYAML{top: "schedule_style: " + style})
		before := c.generation.metric(receivedBytes)
		if c.expectReference(randomPrompt(seed, 40).with(request{"max_tokens": 3})); c.generation.metric(receivedBytes) == before {
			t.Errorf("no KV arrived with %s", style)
		}
	}
	expectHandedOver(c.generation)

	second := testproc.Start(t, "serve", testmodel.Dir(t, "llama"), "--host", "127.0.0.1", "--port", "0", "--transfer_port", strconv.Itoa(port))
	if second.Wait() != 1 || !strings.Contains(second.Log(), "choose another cache_transceiver_config.port") {
		t.Error("a worker whose transfer port is taken should stop, and name the key")
	}
}

// twoQuietPorts returns a free port whose successor is free too.
func twoQuietPorts(t *testing.T) int {
	for previous := 0; ; {
		port, _ := strconv.Atoi(testproc.QuietPort(t))
		if port == previous+1 {
			return previous
		}
		previous = port
	}
}
