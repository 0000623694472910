package worker

import (
	"context"

	"baton/internal/config"
	"baton/internal/device"
	"baton/internal/model"
	"baton/internal/model/weights"
)

func (r *rank) loadShard(ctx context.Context, set weights.Set) error {
	shard, peers := r.config.Shard(model.Whole, 0), model.Peers(nil)
	if r.world != nil {
		shard, peers = r.config.Shard(r.world.Layout(), r.world.Rank()), r.world.Peers(r.dev, r.seat.Spin)
	}
	bytes, err := r.config.WeightBytes(set, shard)
	if err != nil {
		return err
	}
	if err := r.checkFit(bytes); err != nil {
		return err
	}
	matrices, err := r.mapWeights(ctx, set, shard, bytes)
	if err != nil {
		return err
	}
	r.model, err = model.LoadPacked(r.dev, r.config, set, shard, peers, matrices)
	return err
}

func openWeights(cfg config.Worker, dir string, m *model.Config) (weights.Set, error) {
	wanted, err := weightsDType(cfg, m)
	if err != nil {
		return nil, err
	}
	if cfg.LoadFormat == config.LoadDummy {
		return m.DummyWeights(wanted), nil
	}
	set, err := weights.Open(dir)
	if err != nil || cfg.DType == "auto" {
		return set, err
	}
	return weights.Convert(set, wanted), nil
}

// interruptible ends a model's loading at the next tensor.
type interruptible struct {
	weights.Set
	interrupted func() error
}

func (s interruptible) Source(name string, shape ...int) (device.Source, error) {
	if err := s.interrupted(); err != nil {
		return device.Source{}, err
	}
	return s.Set.Source(name, shape...)
}
