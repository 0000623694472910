//go:build integration

package main

import (
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"baton/internal/testmodel"
	"baton/internal/testproc"
)

func TestIntegrationMTPAndEagle3ChangeNoAnswerThroughTheRouter(t *testing.T) {
	deepSeek, mtp := testmodel.Servable(t, "deepseek_v3"), testmodel.ReadDrafter(t, "mtp_two").Dir
	wantOneMessage(t, start(t, "serve", deepSeek, "--port", "0", "--config", testproc.WriteFile(t, "f.yaml", "speculative_config: {decoding_type: MTP}")), "has 0 MTP layers")
	for _, file := range []string{"config.json", weightsFile} {
		if err := os.Rename(filepath.Join(mtp, file), filepath.Join(deepSeek, file)); err != nil {
			t.Fatal(err)
		}
	}
	for model, drafter := range map[string]string{
		deepSeek:                             "decoding_type: MTP, num_nextn_predict_layers: 2",
		testmodel.Servable(t, "gemma3_text"): "decoding_type: Eagle3, speculative_model: " + testmodel.ReadDrafter(t, "eagle3").Dir,
		testmodel.Servable(t, "llama"):       "decoding_type: Eagle, speculative_model_dir: " + testmodel.ReadDrafter(t, "eagle3_pickled").Dir,
	} {
		up := start(t, "up", model, "--port", "0", "-c", testproc.WriteFile(t, "f.yaml", "speculative_config: {adaptive: false, "+drafter+`}
context_servers: {num_instances: 1, tensor_parallel_size: 2}
generation_servers: {num_instances: 1, pipeline_parallel_size: 2}`))
		if got, want := choicesOf(t, up.URL()), choicesOf(t, start(t, "serve", model, "--port", "0").URL()); got != want {
			t.Errorf("with %s: got %s, and one plain worker says %s", drafter, got, want)
		}
		wantCarried(t, up.ChildURL("generation-0"), "shm")
		if _, metrics := call(t, http.MethodGet, up.ChildURL("generation-0")+"/prometheus/metrics", ""); !regexp.MustCompile(`(?m)^\w*draft\S* [1-9]`).MatchString(metrics) {
			t.Errorf("with %s, nothing was drafted", drafter)
		}
		if up.Stop(); strings.Contains(up.Log(), "without the drafter's KV") {
			t.Errorf("with %s, the drafter's KV did not travel", drafter)
		}
	}
}
