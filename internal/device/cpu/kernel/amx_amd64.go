package kernel

import (
	"encoding/binary"
	"maps"
	"sync"

	"golang.org/x/sys/cpu"

	"baton/internal/device"
)

// amx is avx512bf16 with the tile unit, for BF16 weights and for many rows of quantized
// ones. A step of BF16Pairs is one row of two weight tiles, so the layout is the same.
var amx = func() *Set {
	s := *avx512bf16
	s.Name, s.multiplyPairs, s.quant = "amx", multiplyPairsAMX, maps.Clone(quantVNNI)
	for dtype, kernel := range map[device.DType]bandKernel{
		device.Q8_0: bandsQ8_0AMX, device.Q4_0: bandsQ4_0AMX, device.Q5_0: bandsQ5_0AMX, device.Q5_1: bandsQ5_1AMX,
		device.Q4_K: bandsQ4_KAMX, device.Q5_K: bandsQ5_KAMX,
	} {
		kernels := *quantVNNI[dtype]
		kernels.multiplyBands = kernel.bind(QuantOf(dtype))
		s.quant[dtype] = &kernels
	}
	return &s
}()

// canUseAMX asks the system, which enlarges every thread's saved state only on request.
var canUseAMX = sync.OnceValue(func() bool {
	x := &cpu.X86
	return x.HasAMXTile && x.HasAMXBF16 && x.HasAMXInt8 && x.HasAVX512VNNI && requestTileState()
})

// tileShape has at most Band of each.
type tileShape struct{ rows, words int }

// tileConfig is the operand of LDTILECFG for tiles 0 to 3, which hold sums, 4 and 5,
// which hold inputs, and 6 and 7, which hold weights.
func tileConfig(upperRows, lowerRows, steps int) (config [64]byte) {
	const palette, rowBytesAt, rowsAt = 1, 16, 48
	config[0] = palette
	for tile, shape := range [...]tileShape{
		{upperRows, Band}, {upperRows, Band}, {lowerRows, Band}, {lowerRows, Band},
		{upperRows, steps}, {lowerRows, steps}, {steps, Band}, {steps, Band},
	} {
		config[rowsAt+tile] = uint8(shape.rows)
		binary.LittleEndian.PutUint16(config[rowBytesAt+2*tile:], uint16(4*shape.words))
	}
	return config
}

// pairConfigs are by rows-1 and steps-1. With one band, all four tiles of sums have its rows.
var pairConfigs = sync.OnceValue(func() *[2 * Band][Band][64]byte {
	configs := new([2 * Band][Band][64]byte)
	for row := range configs {
		for step := range Band {
			configs[row][step] = tileConfig(min(row+1, Band), row%Band+1, step+1)
		}
	}
	return configs
})

// pairKernel multiplies the configured rows by groups of panels, over so many runs of the configured
// steps. Strides are in bytes. With each run it prefetches nextBytes more for each panel, from next on.
type pairKernel func(config *[64]byte, dst *float32, dstStride int, x *float32, xStride int,
	w *byte, stepBytes, panelBytes, runs, groups int, accumulate bool, next uintptr, nextBytes, nextPanelBytes int)

var oneBand, twoBands = byWidth[pairKernel]{pairs1x1AMX, pairs1x2AMX}, byWidth[pairKernel]{pairs2x1AMX}

// multiplyPairsAMX gives a row the same bits in any batch, since the tile unit treats
// rows alike. It adds up each run of Band steps apart, and the last few steps too.
func multiplyPairsAMX(p Product) {
	const panelWidth, stepBytes = 2 * Band, 8 * Band
	runs, rest := p.Steps/Band, p.Steps%Band
	passes := (p.Rows + 2*Band - 1) / (2 * Band)
	next, nextBytes := p.next(), (Band+passes-1)/passes*stepBytes
	for row := 0; row < p.Rows; row, next = row+2*Band, next+uintptr(runs*nextBytes) {
		rows, kernels := min(p.Rows-row, 2*Band), twoBands
		if rows <= Band {
			kernels = oneBand
		}
		multiply := func(first, steps, runs int) {
			kernels.cover(p.Panels, func(kernel pairKernel, panel, groups int) {
				kernel(&pairConfigs()[rows-1][steps-1], &p.Dst[row*p.DstStride+panel*panelWidth], 4*p.DstStride, &p.X[row*p.XStride+first], 4*p.XStride,
					&p.W[panel*p.PanelBytes+first*p.StepBytes], p.StepBytes, p.PanelBytes, runs, groups, p.Accumulate || first > 0,
					next+uintptr(panel*p.NextPanelBytes+first*stepBytes), nextBytes, p.NextPanelBytes)
			})
		}
		if runs > 0 {
			multiply(0, Band, runs)
		}
		if rest > 0 {
			multiply(p.Steps-rest, rest, 1)
		}
	}
}

// bandKernel counts groups, where a boundBandKernel counts blocks. It reads inputs for whole bands of rows. While it
// reads a panel it prefetches the next, moving on by nextStep once more than a group has lines.
type bandKernel func(config *[64]byte, dst *float32, dstStride int, x *byte, rows int, w *byte, groups, panels, panelBytes, nextStep int, accumulate bool)

func (kernel bandKernel) bind(q *Quant) boundBandKernel {
	config := tileConfig(Band, Band, groupQuads)
	return func(dst *float32, dstStride int, x *byte, rows int, w *byte, blocks, panels, panelBytes int, accumulate bool) {
		prefetches := (rows + Band - 1) / Band * q.groups() * (q.bits + 1)
		kernel(&config, dst, dstStride, x, rows, w, blocks*q.groups(), panels, panelBytes, (q.blockBytes()+prefetches-1)/prefetches, accumulate)
	}
}
