package engine

import (
	"context"
	"fmt"
	"math"

	"baton/internal/device"
	"baton/internal/engine/scheduler"
	"baton/internal/model"
	"baton/internal/ranks"
	"baton/internal/transfer"
)

// team is what the ranks of an engine have agreed on. A lone rank is a team too.
type team struct {
	world      *ranks.World // nil for a lone rank
	blocks     int          // in each rank's cache, since a plan's block numbers hold for all
	cacheBytes int64        // of all ranks
	members    []transfer.Member
}

// cacheRoom is what one rank could give to its cache.
type cacheRoom struct {
	Blocks     int
	BlockBytes int64
	Taps       []int // rank 0's, for its drafter
}

// newCache makes this rank's KV cache, with as many blocks as every rank has room for.
func newCache(m *model.Model, options Options) (team, device.Cache, error) {
	t := team{world: options.World}
	layout, err := cacheLayout(m.Config, m.Shard, options)
	if err != nil {
		return t, device.Cache{}, err
	}
	blockBytes := m.Device.BlockBytes(layout)
	if drafter := options.Speculation.Drafter; drafter != nil {
		blockBytes += drafter.BlockBytes(layout)
	}
	if t.blocks, err = cacheBlocks(options, len(layout.Groups().Windows), blockBytes); err != nil {
		return t, device.Cache{}, err
	}
	rooms, err := ranks.Tell(t.world, cacheRoom{t.blocks, blockBytes, m.Taps()})
	if err == nil {
		err = m.Tap(rooms[0].Taps)
	}
	if err != nil {
		return t, device.Cache{}, err
	}
	for _, room := range rooms {
		t.blocks = min(t.blocks, room.Blocks)
	}
	for _, room := range rooms {
		t.cacheBytes += int64(t.blocks) * room.BlockBytes
	}
	cache, err := m.Device.NewCache(layout, t.blocks)
	if err != nil {
		err = fmt.Errorf("make a KV cache of %d blocks (kv_cache_config.max_tokens makes it smaller): %w", t.blocks, err)
	}
	return t, cache, err
}

func cacheBlocks(options Options, groups int, blockBytes int64) (int, error) {
	blocks := math.MaxInt32 / options.TokensPerBlock
	if options.MaxCacheTokens > 0 {
		blocks = min(blocks, groups*min(blocks, (options.MaxCacheTokens-1)/options.TokensPerBlock+1))
	}
	if options.MaxCacheBytes > 0 || options.MaxCacheTokens == 0 {
		blocks = int(min(int64(blocks), options.MaxCacheBytes/blockBytes))
	}
	if blocks < groups {
		return 0, fmt.Errorf("the KV cache may take %d bytes, but one block needs %d: free some memory, or raise kv_cache_config.free_gpu_memory_fraction or max_gpu_total_bytes",
			options.MaxCacheBytes, int64(groups)*blockBytes)
	}
	return blocks, nil
}

// meet is the last step of every rank's start: from then on it takes plans and calls.
func (t *team) meet(own transfer.Member) (err error) {
	t.members, err = ranks.Tell(t.world, own)
	return err
}

// context ends when any rank fails.
func (t *team) context() context.Context {
	if t.world == nil {
		return context.Background()
	}
	return t.world.Context()
}

func (t *team) send(b *model.Batch) {
	if t.world != nil {
		t.world.SendBatch(b)
	}
}

func (t *team) stop() {
	if t.world != nil {
		t.world.Stop()
	}
}

func kvShard(s model.Shard) transfer.Shard {
	return transfer.Shard{Layers: transfer.Range(s.Layers), Heads: transfer.Range(s.KVHeads)}
}

// ranksOf is the ranks that keep an admitted sequence's KV. The caller holds e.mu.
func (e *Engine) ranksOf(seq *scheduler.Sequence) transfer.Ranks {
	if e.team.world == nil {
		return e.endpoint
	}
	var group transfer.Group
	for rank, member := range e.team.members {
		switch shard := e.model.Config.Shard(e.model.Shard.Layout, rank); {
		case !shard.Keeps(seq.Home):
		case rank == 0:
			group = append(group, e.endpoint)
		default:
			group = append(group, remoteEndpoint{e.team.world, rank, member})
		}
	}
	return group
}
