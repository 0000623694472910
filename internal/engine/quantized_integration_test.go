//go:build integration

package engine

import (
	"testing"

	"baton/internal/device/cpu"
	"baton/internal/testmodel"
)

func TestOneAnswerWithEachQuantizedType(t *testing.T) {
	for _, kernels := range cpu.KernelSets() {
		if kernels == "portable" { // it is so slow that one model holds all types
			t.Run(kernels, func(t *testing.T) {
				testOneAnswer(t, setup{dir: testmodel.Quantized(t, quantizedTypes...), kernels: kernels})
			})
			continue
		}
		for _, dtype := range quantizedTypes {
			t.Run(kernels+"/"+dtype.String(), func(t *testing.T) {
				testOneAnswer(t, setup{dir: testmodel.Quantized(t, dtype), kernels: kernels})
			})
		}
	}
}
