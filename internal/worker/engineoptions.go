package worker

import (
	"cmp"
	"fmt"

	"baton/internal/config"
	"baton/internal/device"
	"baton/internal/engine"
	"baton/internal/engine/scheduler"
	"baton/internal/transfer"
)

var capacities = map[string]scheduler.Capacity{
	config.CapacityMaxUtilization:    scheduler.MaxUtilization,
	config.CapacityGuaranteedNoEvict: scheduler.NoEvict,
	config.CapacityStaticBatch:       scheduler.StaticBatch,
}

// engineOptions runs after loading, so that free memory does not count the weights.
func (r *rank) engineOptions(fingerprint transfer.Fingerprint) (engine.Options, error) {
	if err := r.compare(fingerprint); err != nil {
		return engine.Options{}, err
	}
	cfg := r.cfg
	freeBytes, err := r.freeBytes()
	if err != nil {
		return engine.Options{}, fmt.Errorf("size the KV cache: %w", err)
	}
	return engine.Options{
		World:           r.world,
		MaxBatchSize:    cfg.MaxBatchSize,
		MaxNumTokens:    cfg.MaxNumTokens,
		MaxSeqLen:       cfg.MaxSeqLen,
		ChunkedPrefill:  cfg.EnableChunkedPrefill,
		Capacity:        capacities[cfg.Scheduler.CapacityPolicy],
		EqualProgress:   cfg.Scheduler.ChunkingPolicy == config.ChunkingEqualProgress,
		Priorities:      cfg.Scheduler.WaitingQueuePolicy == config.QueuePriority,
		PartialReuse:    cfg.KVCache.EnablePartialReuse,
		CopyInUse:       cfg.KVCache.CopyOnPartialReuse,
		KVEvents:        cmp.Or(cfg.KVCache.EventBufferMaxSize, defaultKVEvents),
		MaxWindows:      cfg.KVCache.MaxAttentionWindow,
		BlockReuse:      cfg.KVCache.EnableBlockReuse,
		KVType:          kvType(cfg.KVCache),
		TokensPerBlock:  cfg.KVCache.TokensPerBlock,
		MaxCacheTokens:  cfg.KVCache.MaxTokens,
		MaxCacheBytes:   maxCacheBytes(cfg.KVCache, freeBytes),
		TransferTimeout: cfg.Transceiver.Timeout(),
		Transfer:        *r.settings,
		Fingerprint:     fingerprint,
		Log:             r.log,

		KeptIterations:    keptIterations(cfg),
		IterationRequests: cfg.EnableIterPerfStats && cfg.EnableIterReqStats,
	}, nil
}

func kvType(cache config.KVCache) device.KVType {
	if cache.DType == config.KVInt8 {
		return device.KVInt8
	}
	return device.KVBF16
}
