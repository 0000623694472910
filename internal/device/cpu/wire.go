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
	stride  int // bytes of one token in the wire form
}

// run goes tile by tile, so that the checksum reads what is still in the processor's cache.
func (x *exchange) run(wire []byte) (checksum uint32) {
	c, tile := x.cache, len(x.cache.slots)
	x.Heads = cmp.Or(x.Heads, c.Heads)
	require(x.FirstHead >= 0 && x.Heads > 0 && x.FirstHead+x.Heads <= c.Heads, "a range of heads is outside the cache")
	headBytes := c.headBytes >> c.blockShift
	x.stride = x.Heads * headBytes
	require(0 <= x.From && x.From <= x.To && (x.To-x.From)*x.stride <= len(wire), "a cache range does not fit its buffer")
	for position := x.From; position < x.To; {
		tokens := min(tile-position%tile, x.To-position)
		part := wire[(position-x.From)*x.stride:][:tokens*x.stride]
		if !x.toWire { // first, since reading in order is the quickest way to fetch it
			checksum = crc32.Update(checksum, castagnoli, part)
		}
		for head := range x.Heads {
			x.moveHead(part[head*headBytes:], x.FirstHead+head, position, tokens)
		}
		if x.toWire {
			checksum = crc32.Update(checksum, castagnoli, part)
		}
		position += tokens
	}
	return checksum
}

// moveHead moves one head of some tokens of one tile.
func (x *exchange) moveHead(wire []byte, head, position, tokens int) {
	c, size := x.cache, x.cache.HeadSize*x.cache.valueBytes
	if c.latent() {
		for i := range tokens {
			cached := c.latentAt(x.Blocks, x.Layer, head, position+i)
			x.move(wire[i*x.stride:][:len(cached)], cached)
		}
		return
	}
	p := c.find(x.Blocks, x.Layer, head, position)
	x.moveKeys(wire, p, position, tokens)
	for i := range tokens {
		x.move(wire[i*x.stride+size:][:size], c.data[p.value+i*size:][:size])
	}
	if !c.int8() {
		return
	}
	keyScales, valueScales := c.scales(p.scales, tokens)
	for i := range tokens {
		if sent := kernel.View[float32](wire[i*x.stride+2*size:][:8]); x.toWire {
			sent[0], sent[1] = keyScales[i], valueScales[i]
		} else {
			keyScales[i], valueScales[i] = sent[0], sent[1]
		}
	}
}

func (x *exchange) move(sent, cached []byte) {
	if x.toWire {
		copy(sent, cached)
	} else {
		copy(cached, sent)
	}
}

func (x *exchange) moveKeys(wire []byte, p place, position, tokens int) {
	c, tile := x.cache, len(x.cache.slots)
	squares := tokens == tile && tile%kernel.SquareSide == 0 && c.HeadSize%kernel.SquareSide == 0
	switch {
	case squares && c.int8() && x.toWire:
		kernel.TransposeBytes(wire, x.stride, c.data[p.tile:], tile, c.HeadSize, tile)
	case squares && c.int8():
		kernel.TransposeBytes(c.data[p.tile:], tile, wire, x.stride, tile, c.HeadSize)
	case squares:
		transposeTile(x.kernels, kernel.View[uint16](c.data[p.tile:]), tile, kernel.View[uint16](wire), x.stride/2, c.HeadSize, x.toWire)
	default:
		for i := range tokens {
			if sent, cached := wire[i*x.stride:], c.key(p, position+i); c.int8() {
				moveKey(x, sent, cached)
			} else {
				moveKey(x, kernel.View[uint16](sent), kernel.View[uint16](cached))
			}
		}
	}
}

func moveKey[T byte | uint16](x *exchange, sent, cached []T) {
	if c := x.cache; x.toWire {
		copyStrided(sent, 1, cached, len(c.slots), c.HeadSize)
	} else {
		copyStrided(cached, len(c.slots), sent, 1, c.HeadSize)
	}
}

// transposeTile turns a tile of so many keys into rows that are stride apart, or those into it.
func transposeTile(kernels *kernel.Set, keys []uint16, tile int, rows []uint16, stride, size int, toRows bool) {
	const side = kernel.SquareSide
	tiled := kernel.Squares{Pair: 2 * tile, Odd: tile, Next: side * tile}
	plain := kernel.Squares{Pair: 2 * stride, Odd: stride, Next: side}
	if tile == kernels.PanelWidth { // a whole panel interleaves its two halves
		plain.Pair, plain.Odd = stride, tile/2*stride
	}
	for slot := 0; slot < tile; slot += side {
		tiled.Values, plain.Values = keys[slot:], rows[slot/2*plain.Pair:]
		if toRows {
			kernels.Transpose(&plain, &tiled, size/side)
		} else {
			kernels.Transpose(&tiled, &plain, size/side)
		}
	}
}
