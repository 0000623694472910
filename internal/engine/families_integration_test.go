//go:build integration

package engine

import (
	"testing"

	"baton/internal/device/cpu"
	"baton/internal/model"
	"baton/internal/testmodel"
)

func TestIntegrationOneAnswerForEveryFamily(t *testing.T) {
	for _, name := range testmodel.Families() {
		t.Run(name, func(t *testing.T) { testOneAnswer(t, setup{model: name}) })
	}
}

func TestIntegrationOneAnswerOnTheOtherKernelSets(t *testing.T) {
	for _, kernels := range cpu.KernelSets()[1:] {
		for _, name := range []string{"llama", "llama3", "qwen3", "gpt2", "deepseek_v3_fp8", "gpt_oss_mxfp4"} {
			t.Run(kernels+"/"+name, func(t *testing.T) { testOneAnswer(t, setup{model: name, kernels: kernels}) })
		}
	}
}

// Every family has four heads, and at least two layers and four experts.
func TestIntegrationEveryFamilyCrossesLayouts(t *testing.T) {
	layouts := []model.Layout{
		model.Whole, {Tensor: 2, Pipeline: 1}, {Tensor: 4, Pipeline: 1}, {Tensor: 1, Pipeline: 2}, {Tensor: 2, Pipeline: 2, ExpertGroups: 2},
		{Tensor: 4, Pipeline: 1, ExpertGroups: 2}, {Tensor: 4, Pipeline: 1, ExpertGroups: 4}, {Tensor: 3, Pipeline: 1, AttentionDP: true},
		{Tensor: 3, Pipeline: 2, AttentionDP: true, ExpertGroups: 3},
	}
	for _, name := range testmodel.Families() {
		t.Run(name, func(t *testing.T) { testRelayout(t, setup{model: name}, layouts, 1, 4, 7) })
	}
}
