package kernel

import (
	"sync"

	"golang.org/x/sys/cpu"
)

// amx is avx512bf16 with the tile unit for BF16 weights. A step of BF16Pairs is
// one row of two weight tiles, so the layout is the same.
var amx = func() *Set {
	s := *avx512bf16
	s.Name, s.multiplyPairs = "amx", multiplyAMX
	return &s
}()

// canUseAMX asks the system, which enlarges every thread's saved state only on request.
var canUseAMX = sync.OnceValue(func() bool {
	return cpu.X86.HasAMXTile && cpu.X86.HasAMXBF16 && requestTileState()
})

// A tile has up to 16 rows of 16 words.
const amxTileSide = 16

// tileConfig is the operand of LDTILECFG. Tiles 0 to 3 hold the sums of an upper and
// a lower band of rows, 4 and 5 those bands' inputs, and 6 and 7 the halves of a panel.
type tileConfig struct {
	palette  uint8
	_        [15]uint8
	rowBytes [16]uint16
	rows     [16]uint8
}

func newTileConfig(rows, steps int) tileConfig {
	upper := min(rows, amxTileSide)
	lower := rows - upper
	c := tileConfig{palette: 1}
	for tile, size := range [...]struct{ rows, words int }{
		{upper, amxTileSide}, {upper, amxTileSide}, {lower, amxTileSide}, {lower, amxTileSide},
		{upper, steps}, {lower, steps}, {steps, amxTileSide}, {steps, amxTileSide},
	} {
		if size.rows > 0 {
			c.rows[tile], c.rowBytes[tile] = uint8(size.rows), uint16(4*size.words)
		}
	}
	return c
}

// tilesAMX multiplies the configured rows by panels, over so many runs of the
// configured steps. Strides are in bytes. It leaves no tile in use, because
// the goroutine may go on in another thread.
//
//go:noescape
func tilesAMX(config *tileConfig, dst *float32, dstStride int, x *float32, xStride int,
	w *byte, stepBytes, panelBytes, runs, panels int, accumulate bool)

// multiplyAMX gives a row the same bits in any batch, since the tile unit treats
// rows alike. It adds up each run of 16 steps apart, and the last few steps too.
func multiplyAMX(p Product) {
	runs, rest := p.Steps/amxTileSide, p.Steps%amxTileSide
	for row := 0; row < p.Rows; row += 2 * amxTileSide {
		multiply := func(first, steps, runs int) {
			config := newTileConfig(min(p.Rows-row, 2*amxTileSide), steps)
			tilesAMX(&config, &p.Dst[row*p.DstStride], 4*p.DstStride, &p.X[row*p.XStride+first], 4*p.XStride,
				&p.W[first*p.StepBytes], p.StepBytes, p.PanelBytes, runs, p.Panels, p.Accumulate || first > 0)
		}
		if runs > 0 {
			multiply(0, amxTileSide, runs)
		}
		if rest > 0 {
			multiply(p.Steps-rest, rest, 1)
		}
	}
}
