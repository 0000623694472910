package speculate

import (
	"fmt"

	"baton/internal/device"
)

// Shadow is a drafter's KV cache, with a block for each of the target's. It goes by the
// tables of the target's first cache group, so it is shared, copied and freed as the target's KV is.
//
// A block whose prompt came without the drafter's KV is blank, and attention passes over it.
// Whoever may write a sequence's blocks in the target's cache, or read them, may do so here.
type Shadow struct {
	// Name is equal for drafters that can use each other's KV.
	Name string

	dev            device.Device
	cache          device.Cache
	groups, blocks int // of the target, in each home
	blank          []bool
	zeros          []byte // a block of one layer in the wire form
}

func (s *Shadow) open(dev device.Device, own device.CacheLayout, target device.Cache, homes, blocks int) (err error) {
	if s.cache, err = dev.NewCache(own, homes*blocks); err != nil {
		return fmt.Errorf("make the drafter's KV cache (kv_cache_config.max_tokens makes it smaller): %w", err)
	}
	s.dev, s.groups, s.blocks = dev, groupsOf(target.Layout), blocks
	s.blank, s.zeros = make([]bool, homes*blocks), make([]byte, own.TokensPerBlock*own.WireBytesPerToken())
	return nil
}

// TokenBytes is the size of one position in the wire form, which has one layer after another.
func (s *Shadow) TokenBytes() int { return s.cache.Layout.Layers * s.cache.Layout.WireBytesPerToken() }

// Table appends to dst the shadow's blocks for the positions before to, given the target's. Some may be NoBlock.
func (s *Shadow) Table(dst []int32, home int, target []int32, to int) []int32 {
	for i := 0; i*s.cache.Layout.TokensPerBlock < to; i++ {
		dst = append(dst, s.block(home, target[i*s.groups]))
	}
	return dst
}

func (s *Shadow) block(home int, target int32) int32 {
	if target == device.NoBlock {
		return target
	}
	return int32(home*s.blocks) + target
}

func (s *Shadow) lacks(block int32) bool { return block == device.NoBlock || s.blank[block] }

// from is a table from the block of a position on.
func (s *Shadow) from(table []int32, position int) []int32 {
	return table[position/s.cache.Layout.TokensPerBlock:]
}

// Has says whether a table has KV from a position to its end.
func (s *Shadow) Has(table []int32, from int) bool {
	for _, block := range s.from(table, from) {
		if s.lacks(block) {
			return false
		}
	}
	return true
}

// Read fills dst with the wire form of positions [from, to).
func (s *Shadow) Read(dst []byte, table []int32, from, to int) {
	for layer := range s.cache.Layout.Layers {
		s.dev.ReadKV(s.part(dst, layer), s.cache, device.CacheRange{Layer: layer, From: from, To: to, Blocks: table})
	}
}

// Write stores positions [from, to) from their wire form.
func (s *Shadow) Write(src []byte, table []int32, from, to int) {
	s.prepare(table[:(to-1)/s.cache.Layout.TokensPerBlock+1], from)
	for layer := range s.cache.Layout.Layers {
		s.dev.WriteKV(s.cache, device.CacheRange{Layer: layer, From: from, To: to, Blocks: table}, s.part(src, layer))
	}
}

func (s *Shadow) part(wire []byte, layer int) []byte {
	size := len(wire) / s.cache.Layout.Layers
	return wire[layer*size:][:size]
}

// Blank says that a table's positions from one on will never be written.
func (s *Shadow) Blank(table []int32, from int) {
	for _, block := range s.from(table, from) {
		if block != device.NoBlock {
			s.blank[block] = true
		}
	}
}

// prepare readies a table for being written from a position on. What a blank block has before it becomes zeros.
func (s *Shadow) prepare(table []int32, from int) {
	written := s.from(table, from)
	if before := from % s.cache.Layout.TokensPerBlock; before > 0 && s.blank[written[0]] {
		for layer := range s.cache.Layout.Layers {
			s.dev.WriteKV(s.cache, device.CacheRange{Layer: layer, To: before, Blocks: written}, s.zeros[:before*s.cache.Layout.WireBytesPerToken()])
		}
	}
	for _, block := range written {
		s.blank[block] = false
	}
}

func (s *Shadow) copyBlock(home int, to, from int32) {
	to, from = s.block(home, to), s.block(home, from)
	s.dev.CopyBlock(s.cache, to, from)
	s.blank[to] = s.blank[from]
}
