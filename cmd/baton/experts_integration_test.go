//go:build integration

package main

import (
	"testing"

	"baton/internal/testmodel"
	"baton/internal/testproc"
)

func TestIntegrationExpertGroupsGiveOneAnswerThroughTheRouter(t *testing.T) {
	for _, format := range []string{"auto", "dummy"} {
		model, common := testmodel.Servable(t, "gpt_oss_mxfp4"), "load_format: "+format+"\nweight_cache_config: {dir: "+t.TempDir()+"}\n"
		want := choicesOf(t, start(t, "serve", model, "--port", "0", "--config", testproc.WriteFile(t, "one.yaml", common)).URL())
		up := start(t, "up", model, "--port", "0", "-c", testproc.WriteFile(t, "split.yaml", common+`
context_servers: {num_instances: 1, tensor_parallel_size: 2, moe_expert_parallel_size: 2}
generation_servers: {num_instances: 1, tensor_parallel_size: 4, moe_tensor_parallel_size: 2, enable_attention_dp: true}`))
		if got := choicesOf(t, up.URL()); got != want {
			t.Errorf("with load_format %s: got %s, and one worker says %s", format, got, want)
		}
		wantCarried(t, up.ChildURL("generation-0"), "shm")
		up.Stop()
	}
}
