package worker

import (
	"context"
	"fmt"
	"slices"

	"baton/internal/config"
	"baton/internal/model"
	"baton/internal/model/packed"
	"baton/internal/model/weights"
)

// leastCachedBytes spares the user's cache folder models that load at once anyway.
const leastCachedBytes = 64 << 20

// mapWeights returns the shard's matrices from the host's cache, or nil if the rank has to pack its own.
func (r *rank) mapWeights(ctx context.Context, set weights.Set, shard model.Shard, bytes int64) ([][]byte, error) {
	options := r.cfg.WeightCache
	if !options.Enable || options.Dir == "" && bytes < leastCachedBytes {
		return nil, nil
	}
	matrices, err := r.config.Matrices(set, shard)
	if err != nil {
		return nil, err
	}
	digest, err := set.Digest()
	if err != nil {
		return nil, err
	}
	cache := packed.Cache{Dir: options.Dir, MaxBytes: options.MaxBytes, Log: r.log}
	if cache.Dir == "" {
		cache.Dir, err = packed.DefaultDir()
	}
	if err == nil {
		source := fmt.Sprintf("%s %s %+v", digest, r.config.Digest, shard)
		r.mapped, err = cache.Open(ctx, packed.Request{Label: r.weightsLabel(), Source: source, Matrices: matrices, Packer: r.dev})
	}
	switch {
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case err != nil: // if the fault is the model's, loading reports it
		r.log.Warn("going on without the weight cache, so this worker has its own copy: set weight_cache_config.dir to a writable folder with room, or pass --weight_cache=false", "cause", err)
		return nil, nil
	}
	r.log.Info("mapped the weights", "file", r.mapped.Path())
	return r.mapped.Matrices, nil
}

// weightsLabel tells the cache's files apart for people.
func (r *rank) weightsLabel() string {
	label := r.cfg.ServedName()
	for _, option := range []string{r.cfg.LoadFormat, r.cfg.DType, r.cfg.Quantization} {
		if !slices.Contains([]string{config.LoadAuto, config.QuantizationNone}, option) {
			label += ", " + option
		}
	}
	if r.world != nil {
		label += fmt.Sprintf(", rank %d of %d", r.world.Rank(), r.cfg.Ranks())
	}
	return label
}
