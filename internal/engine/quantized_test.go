package engine

import (
	"testing"

	"baton/internal/device"
	"baton/internal/model"
	"baton/internal/testmodel"
)

var quantizedTypes = []device.DType{device.Q4_K, device.Q5_K, device.Q6_K, device.Q8_0, device.Q4_0, device.Q5_0, device.Q5_1}

func TestOneAnswerWithEveryQuantizedTypeInOneModel(t *testing.T) {
	testOneAnswer(t, setup{dir: testmodel.Quantized(t, quantizedTypes...)})
}

func TestQuantizedWeightsCrossLayouts(t *testing.T) {
	base := setup{dir: testmodel.Quantized(t, quantizedTypes...)}
	testRelayout(t, base, []model.Layout{model.Whole, {Tensor: 4, Pipeline: 1}, {Tensor: 2, Pipeline: 1, AttentionDP: true}}, 1)
}
