//go:build integration

package model_test

import (
	"encoding/json/v2"
	"os"
	"os/exec"
	"testing"

	"baton/internal/device/cpu"
	"baton/internal/model/hub"
	"baton/internal/testmodel"
)

func TestIntegrationRealModelsAgreeWithTransformers(t *testing.T) {
	// The first is long enough to span two batches.
	for name, tokens := range map[string]string{"HuggingFaceTB/SmolLM2-135M-Instruct": "600", "openai-community/gpt2": "200"} {
		dir, err := hub.Fetch(t.Context(), name, hub.Options{})
		if err != nil {
			t.Fatal(err)
		}
		python := exec.CommandContext(t.Context(), os.Getenv("BATON_TEST_PYTHON"), "../../tools/model_reference.py", dir, "../../LICENSE", tokens)
		python.Stderr = t.Output()
		output, err := python.Output()
		if err != nil {
			t.Fatalf("run transformers with BATON_TEST_PYTHON: %v", err)
		}
		var recording testmodel.Recording
		if err := json.Unmarshal(output, &recording); err != nil {
			t.Fatal(err)
		}
		for _, kernels := range cpu.KernelSets() {
			t.Run(name+"/"+kernels, func(t *testing.T) { compare(t, dir, kernels, recording) })
		}
	}
}
