package cpu

import (
	"cmp"

	"baton/internal/device/cpu/kernel"
)

// latentAt is one head of one position, in its wire form.
func (c *cache) latentAt(blocks []int32, layer, head, position int) []byte {
	size := c.headBytes >> c.blockShift
	return c.data[c.headAt(blocks, layer, head, position)+position&(c.TokensPerBlock-1)*size:][:size]
}

// storeLatent gives the value and the rest of the key a scale each, since only the value has been normalized.
func (j *storeJob) storeLatent(dst []byte, key []float32) {
	c := j.cache
	if !c.int8() {
		j.kernels.Round(kernel.View[uint16](dst), key)
		return
	}
	scales := kernel.View[float32](dst[c.HeadSize:])
	scales[0] = kernel.QuantizeInt8(dst, 1, key[:c.LatentSize])
	scales[1] = kernel.QuantizeInt8(dst[c.LatentSize:], 1, key[c.LatentSize:])
}

// latentScratch is what one panel of integer latents passes through.
type latentScratch struct {
	rows, turned []byte
	restScales   []float32 // by position, as multiples of the keys' scales
}

func newLatentScratch(kernels *kernel.Set, c *cache) latentScratch {
	size := kernels.PanelWidth * roundUp(c.HeadSize, kernel.SquareSide)
	return latentScratch{make([]byte, size), make([]byte, size), make([]float32, kernels.PanelWidth)}
}

// gatherLatents copies a range into one run: as it is for values, and turned into
// panels for keys. All query heads share a latent, so there are always enough to repay that.
func (r *spanReader) gatherLatents(s *spanRange) {
	c, width := r.cache, r.kernels.PanelWidth
	size := c.HeadSize * r.formatBytes
	for first := 0; first < s.to-s.from; first += width {
		keys, values := r.gathered.keys[first*size:][:width*size], r.gathered.values[first*size:][:width*size]
		for i := range min(width, s.to-s.from-first) {
			latent := c.latentAt(s.blocks, s.layer, s.head, s.from+first+i)
			r.convert(values[i*size:], latent[:c.HeadSize*c.valueBytes])
			if c.int8() {
				r.takeIntegers(first+i, latent)
			}
		}
		if c.int8() {
			r.turnIntegers(kernel.View[float32](keys))
		} else {
			r.turnLatents(kernel.View[uint16](keys), kernel.View[uint16](values))
		}
	}
}

func (r *spanReader) turnLatents(panel, rows []uint16) {
	size, width := r.cache.HeadSize, r.kernels.PanelWidth
	if size%kernel.SquareSide == 0 {
		transposeTile(r.kernels, panel, width, rows, size, size, false)
		return
	}
	for i := range width {
		copyStrided(panel[r.kernels.ColumnOffset(kernel.BF16, i):], width, rows[i*size:], 1, size)
	}
}

func (r *spanReader) takeIntegers(position int, latent []byte) {
	l, size, column := &r.latents, r.cache.HeadSize, position%r.kernels.PanelWidth
	copy(l.rows[column*roundUp(size, kernel.SquareSide):], latent[:size])
	scales := kernel.View[float32](latent[size:])
	keyScale := cmp.Or(scales[0], 1) // a scale of 0 comes with integers of 0
	r.scales.Keys[position], r.scales.Values[position], l.restScales[column] = keyScale, scales[0], scales[1]/keyScale
}

func (r *spanReader) turnIntegers(panel []float32) {
	l, c, width := &r.latents, r.cache, r.kernels.PanelWidth
	stride := roundUp(c.HeadSize, kernel.SquareSide)
	kernel.TransposeBytes(l.turned, width, l.rows, stride, width, stride)
	r.kernels.WidenInt8(panel, l.turned[:len(panel)])
	for rest := panel[c.LatentSize*width:]; len(rest) > 0; rest = rest[width:] {
		r.kernels.Normalize(rest[:width], rest[:width], l.restScales, 0, 1)
	}
}
