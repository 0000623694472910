package worker

import (
	"cmp"
	"fmt"
	"os"
	"slices"

	"baton/internal/config"
	"baton/internal/device"
	"baton/internal/gguf"
	"baton/internal/host"
	"baton/internal/model"
	"baton/internal/model/hub"
	"baton/internal/model/weights"
)

// FetchOptions is how to fetch the model of some workers, which is refused before its weights are
// downloaded if any of them cannot run it: for its architecture, its quantization, their layout or its size.
func FetchOptions(own config.Worker, others ...config.Worker) hub.Options {
	workers := append([]config.Worker{own}, others...)
	return hub.Options{
		Revision: own.Revision, SkipWeights: own.LoadFormat == config.LoadDummy, Progress: os.Stderr,
		CheckConfig: func(configJSON []byte) (err error) {
			for i := 0; i < len(workers) && err == nil; i++ {
				err = checkCheckpoint(configJSON, workers[i])
			}
			return err
		},
		CheckGGUF: func(file *gguf.Model) (err error) {
			for i := 0; i < len(workers) && err == nil; i++ {
				err = checkGGUF(file, workers[i])
			}
			return err
		},
	}
}

func checkCheckpoint(configJSON []byte, cfg config.Worker) error {
	m, err := model.ParseConfig(configJSON)
	if err != nil {
		return err
	}
	if err := applyOptions(m, cfg); err != nil {
		return err
	}
	bytes, err := expectedBytes(m, cfg)
	return cmp.Or(err, checkMemory(bytes))
}

func checkGGUF(file *gguf.Model, cfg config.Worker) error {
	m, err := model.GGUFConfig(file)
	if err != nil {
		return err
	}
	bytes, err := weights.MeasureGGUF(file)
	if err := cmp.Or(err, applyOptions(m, cfg)); err != nil {
		return err
	}
	if _, quantized := quantizations[cfg.Quantization]; quantized || cfg.DType != "auto" {
		bytes, err = expectedBytes(m, cfg)
	} else if launched(cfg) {
		bytes /= int64(cfg.Ranks())
	}
	return cmp.Or(err, checkMemory(bytes))
}

func checkMemory(bytes int64) error {
	free, err := host.FreeMemory()
	return cmp.Or(err, model.CheckFit(bytes, free))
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
	if cfg.Speculative.DecodingType == config.DecodingMTP {
		if err := m.CheckMTP(); err != nil {
			return fmt.Errorf("speculative_config.decoding_type MTP: %w", err)
		}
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
