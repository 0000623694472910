package worker

import (
	"fmt"
	"slices"

	"baton/internal/config"
	"baton/internal/device"
	"baton/internal/host"
	"baton/internal/model"
)

// CheckModel returns what refuses a model by its config.json alone, and so before its
// weights are downloaded: for its architecture, its quantization, the layout or its size.
func CheckModel(cfg config.Worker) func(configJSON []byte) error {
	return func(configJSON []byte) error {
		m, err := model.ParseConfig(configJSON)
		if err != nil {
			return err
		}
		if err := applyOptions(m, cfg); err != nil {
			return err
		}
		bytes, err := expectedBytes(m, cfg)
		if err != nil {
			return err
		}
		free, err := host.FreeMemory()
		if err != nil {
			return err
		}
		return model.CheckFit(bytes, free)
	}
}

// expectedBytes is the weights that this host will hold. Where a launcher places the ranks, it is the least that it could.
func expectedBytes(m *model.Config, cfg config.Worker) (total int64, err error) {
	dtype, err := weightsDType(cfg, m)
	if err != nil {
		return 0, err
	}
	layout := layoutOf(cfg)
	byRank := make([]int64, layout.Ranks())
	for rank := range byRank {
		if byRank[rank], err = m.ExpectedBytes(dtype, m.Shard(layout, rank)); err != nil {
			return 0, err
		}
		total += byRank[rank]
	}
	if launched(cfg) {
		return slices.Min(byRank), nil
	}
	return total, nil
}

func layoutOf(cfg config.Worker) model.Layout {
	return model.Layout{
		Tensor: max(cfg.TensorParallelSize, 1), Pipeline: max(cfg.PipelineParallelSize, 1), Partition: cfg.PPPartition,
		AttentionDP: cfg.EnableAttentionDP, ExpertGroups: cfg.ExpertGroups(),
	}
}

var quantizations = map[string]device.DType{"q8_0": device.Q8_0, "q4_0": device.Q4_0}

func applyOptions(m *model.Config, cfg config.Worker) error {
	if dtype, ok := quantizations[cfg.Quantization]; ok {
		m.Quantize(dtype)
	}
	return m.CheckLayout(layoutOf(cfg))
}

// weightsDType is the precision of the weights that are not quantized.
func weightsDType(cfg config.Worker, m *model.Config) (device.DType, error) {
	if cfg.DType == "auto" {
		return m.DType, nil
	}
	for _, dtype := range []device.DType{device.BF16, device.F16, device.F32} {
		if dtype.String() == cfg.DType {
			return dtype, nil
		}
	}
	return 0, fmt.Errorf("dtype is %q: write auto, bfloat16, float16 or float32", cfg.DType)
}
