package engine

import (
	"fmt"

	"baton/internal/device"
	"baton/internal/engine/scheduler"
	"baton/internal/kvcache"
	"baton/internal/model"
)

// cacheLayout is a shard's KV cache as the options change it.
func cacheLayout(c *model.Config, shard model.Shard, options Options) (device.CacheLayout, error) {
	layout := c.CacheLayout(shard, options.TokensPerBlock)
	layout.Type = options.KVType
	if len(options.MaxWindows) == 0 {
		return layout, nil
	}
	whole := c.CacheLayout(c.Shard(model.Whole, 0), options.TokensPerBlock)
	if len(options.MaxWindows) > whole.Layers {
		return layout, fmt.Errorf("kv_cache_config.max_attention_window has %d entries, but the model has %d layers: shorten the list", len(options.MaxWindows), whole.Layers)
	}
	layout.Windows = make([]device.Window, whole.Layers)
	for layer := range layout.Windows {
		own, most := whole.Window(layer), options.MaxWindows[layer%len(options.MaxWindows)]
		switch {
		case most >= c.MaxPositions || own.Size > 0 && most >= own.Size:
			layout.Windows[layer] = own
		case own.Chunked:
			return layout, fmt.Errorf("kv_cache_config.max_attention_window is %d for layer %d, which attends in chunks of %d that a window cannot narrow: use at least %d there",
				most, layer, own.Size, own.Size)
		default:
			layout.Windows[layer] = device.Window{Size: most}
		}
	}
	return layout, nil
}

// openPools makes the bookkeeping for the engine's cache: pools, scheduler and limits.
func (e *Engine) openPools() {
	o := &e.options
	policy := scheduler.Policy{
		Sequences: o.MaxBatchSize, Rows: min(o.MaxNumTokens, model.MaxRows), Depth: e.model.Shard.Pipeline,
		Capacity: o.Capacity, ChunkedPrefill: o.ChunkedPrefill, EqualProgress: o.EqualProgress, Priorities: o.Priorities,
		MaxDraft: o.Speculation.MaxDraft,
	}
	windows := e.cache.Layout.Groups().Windows
	for group, w := range windows {
		if w.Size >= o.MaxSeqLen { // it never moves, so tables can share its blocks at no charge
			windows[group] = device.Window{}
		}
	}
	e.pool = kvcache.NewPools(kvcache.Options{
		Blocks: e.team.blocks, TokensPerBlock: o.TokensPerBlock, Windows: windows, Ahead: policy.Ahead(), Events: o.KVEvents,
		Reuse: o.BlockReuse, PartialReuse: o.PartialReuse, CopyInUse: o.CopyInUse,
	}, e.model.Shard.Homes())
	e.scheduler = scheduler.New(policy, e.pool...)
	e.limits = newLimits(*o, e.pool[0].Longest(max(o.MaxSeqLen, e.team.blocks/len(windows)*o.TokensPerBlock)))
}
