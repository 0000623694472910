package model

import (
	"fmt"

	"baton/internal/device"
	"baton/internal/model/weights"
)

// WeightBytes checks a shard's tensors and measures them, without reading them.
func (c *Config) WeightBytes(set weights.Set, shard Shard) (int64, error) {
	measured := c.newLoader(nil, set, shard)
	c.build(measured)
	return measured.bytes, measured.err
}

// ExpectedBytes is WeightBytes before there are weights, for a checkpoint in dtype that is as its config says.
func (c *Config) ExpectedBytes(dtype device.DType, shard Shard) (int64, error) {
	return c.WeightBytes(c.compress(unread{weights.Dummy(dtype), dtype}), shard)
}

// unread has every tensor, and no values: even setting up dummy ones takes long for thousands of experts.
type unread struct {
	weights.Set
	dtype device.DType
}

func (u unread) Source(name string, shape ...int) (device.Source, error) {
	return device.Source{Name: name, DType: u.dtype, Shape: shape}, nil
}

// CheckFit refuses weights that the system would otherwise kill halfway through loading.
func CheckFit(bytes, free int64) error {
	if bytes > free {
		return fmt.Errorf("the weights take %.1f GB, but only %.1f GB of memory is free: choose a smaller or quantized model, split it among hosts, or free some memory",
			float64(bytes)/1e9, float64(free)/1e9)
	}
	return nil
}
