package model

import (
	"cmp"
	"fmt"
	"math/bits"
	"slices"
	"strings"

	"baton/internal/device"
	"baton/internal/model/weights"
)

// quantizationConfig is how a checkpoint says that its matrices are compressed.
type quantizationConfig struct {
	Method string `json:"quant_method"`
	Format string `json:"fmt"`
	Block  []int  `json:"weight_block_size"`
	// Packing is where compressed-tensors names the type.
	Packing string `json:"format"`
}

// dtype is 0 for a checkpoint without such a config.
func (q *quantizationConfig) dtype(modelType string) (device.DType, error) {
	if q == nil {
		return 0, nil
	}
	what := fmt.Sprintf("quant_method %q", q.Method)
	switch {
	case q.Method == "mxfp4" && modelType == "gpt_oss":
		return device.MXFP4, nil
	case q.Method == "mxfp4", modelType == "gpt_oss":
		what += " in a model of type " + modelType
	case q.Method == "compressed-tensors" && q.Packing != "float-quantized":
		what += fmt.Sprintf(" with format %q", q.Packing)
	case q.Method != "fp8" && q.Method != "compressed-tensors":
	case cmp.Or(q.Format, "e4m3") != "e4m3":
		what += fmt.Sprintf(" with fmt %q", q.Format)
	case slices.ContainsFunc(q.Block, func(side int) bool { return bits.OnesCount(uint(side)) != 1 }):
		what += fmt.Sprintf(" with weight_block_size %v", q.Block)
	default:
		return device.FP8, nil
	}
	return 0, fmt.Errorf("quantization_config: %s is not supported: choose the model in BF16, F16, F32, "+
		"FP8 (fp8 in e4m3, or compressed-tensors that is float-quantized), MXFP4 (mxfp4, for gpt_oss) or GGUF", what)
}

// DummyWeights makes up the model's tensors in dtype, but compresses those that its checkpoint would.
func (c *Config) DummyWeights(dtype device.DType) weights.Set {
	return c.compress(weights.Dummy(dtype))
}

func (c *Config) compress(set weights.Set) weights.Set {
	if c.storage.compressed == 0 {
		return set
	}
	return compressing{set, c.storage.compressed}
}

// compressing makes up the matrices in FP8 or MXFP4 that published checkpoints do.
type compressing struct {
	weights.Set
	dtype device.DType
}

func (c compressing) Source(name string, shape ...int) (device.Source, error) {
	isRouter := strings.HasSuffix(name, ".gate.weight") || strings.HasSuffix(name, ".router.weight")
	if c.dtype == device.MXFP4 && len(shape) == 3 || c.dtype == device.FP8 && len(shape) == 2 && strings.Contains(name, ".layers.") && !isRouter {
		if source, ok := weights.DummyBlocks(name, c.dtype, shape...); ok {
			return source, nil
		}
	}
	return c.Set.Source(name, shape...)
}
