package cpu

import (
	"cmp"
	"hash/crc32"

	"baton/internal/device"
	"baton/internal/device/cpu/kernel"
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// ReadKV implements device.Device.
func (d *Device) ReadKV(dst []byte, handle device.Cache, r device.CacheRange) uint32 {
	x := exchange{kernels: d.kernels, cache: d.cache(handle, r.Layer), CacheRange: r, toWire: true}
	return x.run(dst)
}

// WriteKV implements device.Device.
func (d *Device) WriteKV(handle device.Cache, r device.CacheRange, src []byte) uint32 {
	x := exchange{kernels: d.kernels, cache: d.cache(handle, r.Layer), CacheRange: r}
	return x.run(src)
}

// exchange moves a range between the cache and its wire form.
type exchange struct {
	device.CacheRange
	kernels *kernel.Set
	cache   *cache
	toWire  bool
	stride  int // values of one token in the wire form
}

// run goes tile by tile, so that the checksum reads what is still in the processor's cache.
func (x *exchange) run(wire []byte) (checksum uint32) {
	c, tile := x.cache, len(x.cache.slots)
	x.Heads = cmp.Or(x.Heads, c.Heads)
	require(x.FirstHead >= 0 && x.Heads > 0 && x.FirstHead+x.Heads <= c.Heads, "a range of heads is outside the cache")
	x.stride = x.Heads * 2 * c.HeadSize
	require(0 <= x.From && x.From <= x.To && (x.To-x.From)*x.stride*2 <= len(wire), "a cache range does not fit its buffer")
	for position := x.From; position < x.To; {
		tokens := min(tile-position%tile, x.To-position)
		part := wire[(position-x.From)*x.stride*2:][:tokens*x.stride*2]
		if !x.toWire { // first, since reading in order is the quickest way to fetch it
			checksum = crc32.Update(checksum, castagnoli, part)
		}
		for head := range x.Heads {
			x.moveHead(kernel.View[uint16](part)[head*2*c.HeadSize:], x.FirstHead+head, position, tokens)
		}
		if x.toWire {
			checksum = crc32.Update(checksum, castagnoli, part)
		}
		position += tokens
	}
	return checksum
}

// moveHead moves one head of some tokens of one tile.
func (x *exchange) moveHead(wire []uint16, head, position, tokens int) {
	c, size, tile := x.cache, x.cache.HeadSize, len(x.cache.slots)
	keys, values := c.head(x.Blocks, x.Layer, head, position)
	inBlock, inTile := position&(c.TokensPerBlock-1), position&(tile-1)
	keys, values = keys[(inBlock-inTile)*size:], values[inBlock*size:]
	if tokens == tile && tile%kernel.SquareSide == 0 && size%kernel.SquareSide == 0 {
		x.moveKeyTile(wire, keys)
	} else {
		for i, slot := range c.slots[inTile:][:tokens] {
			if x.toWire {
				copyStrided(wire[i*x.stride:], 1, keys[slot:], tile, size)
			} else {
				copyStrided(keys[slot:], tile, wire[i*x.stride:], 1, size)
			}
		}
	}
	for i := range tokens {
		cached, sent := values[i*size:][:size], wire[i*x.stride+size:][:size]
		if x.toWire {
			copy(sent, cached)
		} else {
			copy(cached, sent)
		}
	}
}

func (x *exchange) moveKeyTile(wire, keys []uint16) {
	const side = kernel.SquareSide
	tile, squares := len(x.cache.slots), x.cache.HeadSize/side
	cached := kernel.Squares{Pair: 2 * tile, Odd: tile, Next: side * tile}
	sent := kernel.Squares{Pair: 2 * x.stride, Odd: x.stride, Next: side}
	if tile == x.kernels.PanelWidth { // a whole panel interleaves its two halves
		sent.Pair, sent.Odd = x.stride, tile/2*x.stride
	}
	for slot := 0; slot < tile; slot += side {
		cached.Values, sent.Values = keys[slot:], wire[slot/2*sent.Pair:]
		if x.toWire {
			x.kernels.Transpose(&sent, &cached, squares)
		} else {
			x.kernels.Transpose(&cached, &sent, squares)
		}
	}
}
