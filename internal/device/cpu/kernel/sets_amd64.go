package kernel

import "golang.org/x/sys/cpu"

var avx2 = &Set{
	Name:       "avx2",
	PanelWidth: 16,
	TileRows:   6,
	tiles: []tile{
		{tile1x1AVX2, tile1x2AVX2, tile1x4AVX2}, {tile2x1AVX2, tile2x2AVX2}, {tile3x1AVX2, tile3x2AVX2},
		{tile4x1AVX2}, {tile5x1AVX2}, {tile6x1AVX2},
	},
	quant: quantAVX2,
	coded: codedAVX2,
	vector: vectorKernels{
		add:          addAVX2,
		blend:        blendAVX2,
		normalize:    normalizeAVX2,
		swiGLU:       swiGLUAVX2,
		gelu:         geluAVX2,
		rotate:       rotateAVX2,
		sum:          sumAVX2,
		sumSquares:   sumSquaresAVX2,
		largest:      largestAVX2,
		expSum:       expSumAVX2,
		countAtLeast: countAtLeastAVX2,
		sumAtLeast:   sumAtLeastAVX2,
		round:        roundAVX2,
		transpose:    transposeAVX,
	},
}

var avx512 = &Set{
	Name:       "avx512",
	PanelWidth: 32,
	TileRows:   8,
	tiles: []tile{
		{tile1x1AVX512, tile1x2AVX512}, {tile2x1AVX512, tile2x2AVX512}, {tile3x1AVX512, tile3x2AVX512},
		{tile4x1AVX512}, {tile5x1AVX512}, {tile6x1AVX512},
		{tile7x1AVX512}, {tile8x1AVX512},
	},
	quant:    quantAVX512(),
	narrower: avx2,
	vector: vectorKernels{
		add:          addAVX512,
		blend:        blendAVX512,
		normalize:    normalizeAVX512,
		swiGLU:       swiGLUAVX512,
		gelu:         geluAVX512,
		rotate:       rotateAVX512,
		sum:          sumAVX512,
		sumSquares:   sumSquaresAVX512,
		largest:      largestAVX512,
		expSum:       expSumAVX512,
		countAtLeast: countAtLeastAVX512,
		sumAtLeast:   sumAtLeastAVX512,
		round:        roundAVX512,
		transpose:    transposeAVX,
	},
}

// avx512bf16 differs from avx512 only in how it multiplies by BF16 weights.
var avx512bf16 = func() *Set {
	s := *avx512
	s.Name, s.pairs = "avx512bf16", true
	return &s
}()

func tunedSets() []*Set {
	switch x := &cpu.X86; {
	case !x.HasAVX2 || !x.HasFMA: // every CPU with both also has F16C
		return nil
	case !x.HasAVX512F:
		return []*Set{avx2}
	case !x.HasAVX512BF16:
		return []*Set{avx512, avx2}
	case canUseAMX():
		return []*Set{amx, avx512, avx512bf16, avx2}
	case x.HasAMXTile:
		// On Intel's cores with AMX, VDPBF16PS takes four micro-operations for the
		// work of two FMAs, so rounding the activations would buy nothing.
		return []*Set{avx512, avx512bf16, avx2}
	default:
		return []*Set{avx512bf16, avx512, avx2}
	}
}
