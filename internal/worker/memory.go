package worker

import (
	"cmp"

	"baton/internal/config"
	"baton/internal/model"
	"baton/internal/ranks"
)

// checkFit holds the ranks of a machine to its memory together, before any of them loads.
func (r *rank) checkFit(own int64) error {
	free, err := r.dev.FreeBytes()
	if err != nil {
		return err
	}
	together, err := r.sumOnHost(own)
	return cmp.Or(err, model.CheckFit(together, free))
}

// sumOnHost adds up a number of each rank on this machine. Every rank calls it.
func (r *rank) sumOnHost(own int64) (sum int64, err error) {
	if r.world == nil {
		return own, nil
	}
	all, err := ranks.Tell(r.world, own)
	if err != nil {
		return 0, err
	}
	for _, neighbour := range r.world.Neighbours() {
		sum += all[neighbour]
	}
	return sum, nil
}

// freeBytes is this rank's share of what the weights have left.
func (r *rank) freeBytes() (int64, error) {
	var mapped int64 // which the system counts as free, since it could drop them and read them again
	if r.mapped != nil {
		mapped = r.mapped.Bytes()
	}
	mapped, err := r.sumOnHost(mapped)
	if err != nil {
		return 0, err
	}
	free, err := r.dev.FreeBytes()
	if free = max(free-mapped, 0); r.world != nil {
		free /= int64(len(r.world.Neighbours()))
	}
	return free, err
}

// maxCacheBytes does not let the default fraction shrink a size that was asked for.
func maxCacheBytes(cache config.KVCache, freeBytes int64) int64 {
	bound := freeBytes
	if sized := cache.MaxTokens > 0 || cache.MaxGPUTotalBytes > 0; cache.FreeGPUMemoryFraction != nil || !sized {
		bound = int64(cache.MemoryFraction() * float64(freeBytes))
	}
	if cache.MaxGPUTotalBytes > 0 {
		bound = min(bound, cache.MaxGPUTotalBytes)
	}
	return max(bound, 1) // to the engine, zero is no bound
}
