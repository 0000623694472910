package kernel

import (
	"runtime"

	"golang.org/x/sys/cpu"

	"baton/internal/device"
)

var neon = &Set{
	Name:       "neon",
	PanelWidth: 16,
	TileRows:   6,
	tiles: []tile{
		{tile1x1NEON, tile1x2NEON}, {tile2x1NEON, tile2x2NEON},
		{tile3x1NEON}, {tile4x1NEON}, {tile5x1NEON}, {tile6x1NEON},
	},
	vector: vectorKernels{
		add:          addNEON,
		blend:        blendNEON,
		normalize:    normalizeNEON,
		swiGLU:       swiGLUNEON,
		gelu:         geluNEON,
		rotate:       rotateNEON,
		sum:          sumNEON,
		sumSquares:   sumSquaresNEON,
		largest:      largestNEON,
		expSum:       expSumNEON,
		countAtLeast: countAtLeastNEON,
		sumAtLeast:   sumAtLeastNEON,
		round:        roundNEON,
		transpose:    transposeNEON,
	},
	quant: quantNEON(),
}

// quantNEON needs the dot product. Older CPUs get the same bits from the
// reference, so they need no set of their own.
func quantNEON() quantTable {
	if !cpu.ARM64.HasASIMDDP && runtime.GOOS != "darwin" { // all of Apple's have it, but macOS 11 does not say so
		return nil
	}
	return quantTable{
		device.Q8_0: {quantize: quantizeSharesNEON, multiply: multiplyQ8_0NEON},
		device.Q4_0: {quantize: quantizeNEON, multiply: multiplyQ4_0NEON},
		device.Q5_0: {quantize: quantizeNEON, multiply: multiplyQ5_0NEON},
		device.Q5_1: {quantize: quantizeNEON, multiply: multiplyQ5_1NEON},
		device.Q4_K: {quantize: quantizeNEON, multiply: multiplyQ4_KNEON},
		device.Q5_K: {quantize: quantizeNEON, multiply: multiplyQ5_KNEON},
		device.Q6_K: {quantize: quantizeNEON, multiply: multiplyQ6_KNEON},
	}
}

// tunedSets need not ask for NEON: Go itself requires it.
func tunedSets() []*Set { return []*Set{neon} }
