package cpu

import (
	"fmt"
	"math/bits"
	"slices"

	"baton/internal/device"
	"baton/internal/device/cpu/kernel"
)

// cache is ordered by block, seat and head, so a block in use touches one
// stretch of memory. Each head of a block has its keys, then its values, and
// with integers then, for each page, the keys' scales and the values' scales.
//
// Keys are tiles laid out as weight panels, with positions for columns, so that
// scores are a matrix product. A block narrower than a panel is one narrow tile.
// Its positions are in order, as are those of any tile of integers. Values are
// stored position after position. Latents are stored in their wire form.
type cache struct {
	device.CacheLayout
	groups     device.Groups
	data       []byte
	blocks     int
	blockShift int   // log2 of TokensPerBlock
	slots      []int // where each position of a tile lies in a step
	pageLength int
	valueBytes int // of one number
	headBytes  int // in a block
}

func (c *cache) int8() bool { return c.Type == device.KVInt8 }

func (c *cache) latent() bool { return c.LatentSize > 0 }

// BlockBytes implements device.Device.
func (d *Device) BlockBytes(layout device.CacheLayout) int64 {
	return int64(layout.Groups().Depth) * int64(layout.TokensPerBlock) * int64(layout.WireBytesPerToken())
}

// NewCache implements device.Device.
func (d *Device) NewCache(layout device.CacheLayout, blocks int) (device.Cache, error) {
	if bits.OnesCount(uint(layout.TokensPerBlock)) != 1 {
		return device.Cache{}, fmt.Errorf("tokens_per_block is %d: use a power of two", layout.TokensPerBlock)
	}
	if blocks < 1 {
		return device.Cache{}, fmt.Errorf("make a KV cache of %d blocks: it needs at least one", blocks)
	}
	if layout.LatentSize > layout.HeadSize {
		return device.Cache{}, fmt.Errorf("make a KV cache of latents of %d numbers: they must fit its keys, of %d", layout.LatentSize, layout.HeadSize)
	}
	// Kernels read whole panels, which may reach past the last value into spare blocks.
	spare := ceilDiv(d.kernels.PanelWidth, layout.TokensPerBlock)
	head, groups := layout, layout.Groups()
	head.Heads = 1
	bytes, err := d.memory.allocate(blocks+spare, groups.Depth, layout.Heads, layout.TokensPerBlock, head.WireBytesPerToken())
	if err != nil {
		return device.Cache{}, fmt.Errorf("make a KV cache of %d blocks of %d bytes: %w", blocks, d.BlockBytes(layout), err)
	}
	c := &cache{
		CacheLayout: layout, groups: groups, data: bytes, blocks: blocks,
		blockShift: bits.TrailingZeros(uint(layout.TokensPerBlock)),
		slots:      make([]int, min(layout.TokensPerBlock, d.kernels.PanelWidth)),
		pageLength: min(layout.TokensPerBlock, kernel.MaxPageLength),
		valueBytes: 2, headBytes: layout.TokensPerBlock * head.WireBytesPerToken(),
	}
	if c.int8() {
		c.valueBytes = 1
	}
	for i := range c.slots {
		c.slots[i] = i
		if len(c.slots) == d.kernels.PanelWidth && !c.int8() {
			c.slots[i] = d.kernels.ColumnOffset(kernel.BF16, i)
		}
	}
	caches := append(slices.Clone(*d.caches.Load()), c)
	d.caches.Store(&caches)
	return device.Cache{Handle: device.Handle(len(caches)), Layout: layout}, nil
}

func (d *Device) cache(handle device.Cache, layer int) *cache {
	c := (*d.caches.Load())[handle.Handle-1]
	require(layer >= 0 && layer < c.Layers, "a layer is outside the cache")
	return c
}

// place is where one head of one position lies, in bytes from the start of the cache.
type place struct {
	tile   int // of keys
	value  int
	scales int // the key's, and pageLength scales later the value's
}

// headAt is where one head of the block that holds a position begins.
func (c *cache) headAt(blocks []int32, layer, head, position int) int {
	seat := c.groups.Seats[layer]
	block := int(blocks[position>>c.blockShift*len(c.groups.Windows)+seat.Group])
	require(block >= 0 && block < c.blocks, "a block is outside the cache")
	return ((block*c.groups.Depth+seat.Index)*c.Heads + head) * c.headBytes
}

func (c *cache) find(blocks []int32, layer, head, position int) place {
	keys, size := c.headAt(blocks, layer, head, position), c.HeadSize*c.valueBytes
	inBlock := position & (c.TokensPerBlock - 1)
	return place{
		tile:   keys + inBlock&-len(c.slots)*size,
		value:  keys + (c.TokensPerBlock+inBlock)*size,
		scales: keys + 2*c.TokensPerBlock*size + 4*(inBlock+inBlock&-c.pageLength),
	}
}

// key runs from a position's key to the end of the cache. Its values are len(c.slots) apart.
func (c *cache) key(p place, position int) []byte {
	return c.data[p.tile+c.slots[position&(len(c.slots)-1)]*c.valueBytes:]
}

// scales are those of some positions of one page.
func (c *cache) scales(at, count int) (keys, values []float32) {
	both := kernel.View[float32](c.data[at:][:4*(c.pageLength+count)])
	return both[:count], both[c.pageLength:]
}

// copyStrided is not inlined, so that its loop has the registers to itself.
//
//go:noinline
func copyStrided[T byte | uint16](dst []T, dstStride int, src []T, srcStride, count int) {
	for to, from := 0, 0; count > 0; count-- {
		dst[to] = src[from]
		to += dstStride
		from += srcStride
	}
}

func checkSegments(segments []device.Segment, c *cache, rows int) {
	for _, s := range segments {
		require(s.Rows >= 0 && s.Position >= 0 && s.Position+s.Rows <= len(s.Blocks)/len(c.groups.Windows)*c.TokensPerBlock,
			"a segment's blocks do not cover its positions")
		rows -= s.Rows
	}
	require(rows == 0, "the segments do not cover the rows")
}

// storeJob has a task for each few rows.
type storeJob struct {
	kernels      *kernel.Set
	cache        *cache
	layer        int
	keys, values view
	segments     []device.Segment
	rounded      []uint16 // for each thread, a key on its way to its tile
}

const rowsPerStoreTask = 8

// StoreKV implements device.Device.
func (d *Device) StoreKV(handle device.Cache, layer int, k, v device.Tensor, segments []device.Segment) {
	c := d.cache(handle, layer)
	if c.latent() {
		v = k
	}
	require(sameShape(k, v) && k.Cols == c.Heads*c.HeadSize, "StoreKV: shapes differ")
	checkSegments(segments, c, k.Rows)
	d.store = storeJob{
		kernels: d.kernels, cache: c, layer: layer, keys: d.view(k), values: d.view(v), segments: segments,
		rounded: resize(d.store.rounded, d.pool.Threads()*(c.HeadSize+cacheLine)),
	}
	d.pool.Run(&d.store, ceilDiv(k.Rows, rowsPerStoreTask))
}

func (j *storeJob) Do(thread, task int) {
	c, segments, firstRow := j.cache, j.segments, 0
	rounded := j.rounded[thread*(c.HeadSize+cacheLine):][:c.HeadSize]
	for row := task * rowsPerStoreTask; row < min((task+1)*rowsPerStoreTask, j.keys.rows); row++ {
		for row >= firstRow+segments[0].Rows {
			firstRow, segments = firstRow+segments[0].Rows, segments[1:]
		}
		for head := range c.Heads {
			key, value := j.keys.row(row)[head*c.HeadSize:][:c.HeadSize], j.values.row(row)[head*c.HeadSize:][:c.HeadSize]
			position := segments[0].Position + row - firstRow
			if c.latent() {
				j.storeLatent(c.latentAt(segments[0].Blocks, j.layer, head, position), key)
				continue
			}
			p := c.find(segments[0].Blocks, j.layer, head, position)
			if c.int8() {
				keyScale, valueScale := c.scales(p.scales, 1)
				keyScale[0] = kernel.QuantizeInt8(c.key(p, position), len(c.slots), key)
				valueScale[0] = kernel.QuantizeInt8(c.data[p.value:], 1, value)
				continue
			}
			j.kernels.Round(rounded, key)
			copyStrided(kernel.View[uint16](c.key(p, position)), len(c.slots), rounded, 1, c.HeadSize)
			j.kernels.Round(kernel.View[uint16](c.data[p.value:])[:c.HeadSize], value)
		}
	}
}

// CopyBlock implements device.Device.
func (d *Device) CopyBlock(handle device.Cache, to, from int32) {
	c := d.cache(handle, 0)
	require(min(to, from) >= 0 && int(max(to, from)) < c.blocks, "a block is outside the cache")
	size := c.groups.Depth * c.Heads * c.headBytes
	copy(c.data[int(to)*size:][:size], c.data[int(from)*size:])
}
