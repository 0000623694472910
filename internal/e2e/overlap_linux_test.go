//go:build integration && timed

package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"baton/internal/testproc"
)

// TestOverlap reports how much of a long prompt's transfer is left when prefill ends. It is a
// measurement, with a tag of its own because namespaces need a test rather than a benchmark.
func TestOverlap(t *testing.T) {
	t.Run("SharedMemory", func(t *testing.T) {
		near, _ := twoNetHosts(t)
		measureOverlap(t, near, near, "shm")
	})
	t.Run("TCPAtOneGigabit", func(t *testing.T) {
		near, far := twoNetHosts(t)
		run(t, "", "tc", strings.Fields("-n "+near.name+" qdisc add dev eth0 root tbf rate 1gbit burst 128kb latency 50ms")...)
		measureOverlap(t, near, far, "tcp")
	})
}

// measureOverlap uses the default backend, which must choose the transport.
func measureOverlap(t *testing.T, near, far netHost, transport string) {
	const tokens, repeats = 2048, 5
	serve := func(h netHost, port, yaml string) *testproc.Process {
		return h.start("serve", realModel, "--host", h.address, "--port", port, "--threads", "1", "--config", testproc.WriteFile(t, "worker.yaml", yaml))
	}
	first, second := serve(near, "8001", "max_num_tokens: 8192"), serve(far, "8002", "kv_cache_config: {enable_block_reuse: false}")
	context, generation := near.reach(first.URL()), far.reach(second.URL())
	route := func(style string) server {
		file := fmt.Sprintf("hostname: 127.0.0.1\nport: 0\nschedule_style: %s\ncontext_servers: {num_instances: 1, urls: [%s:8001]}\ngeneration_servers: {num_instances: 1, urls: [%s:8002]}\n",
			style, near.address, far.address)
		return near.reach(near.start("disaggregated", "-c", testproc.WriteFile(t, "disagg.yaml", file)).URL())
	}
	long := randomPrompt(1, tokens).with(request{"max_tokens": 2, "ignore_eos": true})

	// A hold lasts from the end of prefill to the receiver's acknowledgement.
	route("generation_first").mustAsk(long)
	context.await("baton_kv_hold_seconds_count", positive)
	left := context.metric("baton_kv_hold_seconds_sum")

	// The prompt is cached on one side now, so these are whole transfers with nothing to hide behind.
	label := `{transport="` + transport + `"}`
	contextFirst, whole := route("context_first"), make([]float64, repeats)
	for i := range whole {
		generation.await("baton_kv_transfer_seconds_count"+label, func(count float64) bool { return count == float64(i+1) })
		before := generation.metric("baton_kv_transfer_seconds_sum" + label)
		contextFirst.mustAsk(long)
		generation.await("baton_kv_transfer_seconds_count"+label, func(count float64) bool { return count == float64(i+2) })
		whole[i] = generation.metric("baton_kv_transfer_seconds_sum"+label) - before
	}
	expectHandedOver(generation)
	median := slices.Sorted(slices.Values(whole))[repeats/2]
	t.Logf("%.1f MB by %s take %.1f ms; %.2f ms (%.1f%%) are left after prefill",
		generation.metric("baton_kv_received_bytes_total"+label)/(repeats+1)/1e6, transport, 1e3*median, 1e3*left, 100*left/median)
}
