//go:build integration

package e2e

import (
	"slices"
	"strings"
	"syscall"
	"testing"

	"baton/internal/testmodel"
	"baton/internal/testproc"
)

// Ranks 0 to 2 are on one host and rank 3 on another, so gathers and a stage's output both cross the link.
func TestIntegrationRanksSpanNetworkNamespaces(t *testing.T) {
	near, far := twoNetHosts(t)
	model := testmodel.EightHeads(t, 2)
	serve := func(h netHost, port, yaml string) []string {
		return []string{"serve", model, "--host", h.address, "--port", port, "--config", testproc.WriteFile(t, "worker.yaml", longLease+yaml)}
	}
	rank := testproc.Command(serve(near, "8001", parallel(2, 2))...)
	job := testproc.StartCommand(t, under(rank, slices.Concat(near.prefix(), []string{"mpirun", "-n", "3"}, rank.Args, []string{":", "-n", "1"}, far.prefix())...))
	t.Cleanup(func() { job.Signal(syscall.SIGTERM); job.Wait() }) // a killed mpirun would leave its ranks
	spanning, other := job.URL(), far.start(serve(far, "8002", parallel(4, 1))...).URL()

	reference := startWorker(t, model, "")
	for seed, pair := range [][2]string{{spanning, other}, {other, spanning}} {
		file := strings.ReplaceAll("context_servers: {urls: ['"+pair[0]+"']}\ngeneration_servers: {urls: ['"+pair[1]+"']}\n", "http://", "")
		router := near.start("disaggregated", "-c", testproc.WriteFile(t, "disagg.yaml", file), "--host", "127.0.0.1", "--port", "0")
		c := cluster{t: t, router: near.reach(router.URL()), reference: reference}
		c.expectReference(randomPrompt(seed, 600).with(request{"max_tokens": 6, "temperature": 1, "logprobs": 3}))
		generation := near.reach(pair[1])
		if generation.metric(`baton_kv_received_bytes_total{transport="tcp"}`) == 0 || generation.metric(recomputed) != 0 {
			t.Errorf("no KV reached %s over the link, or some was recomputed", pair[1])
		}
	}
}
