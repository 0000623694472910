package kernel

var neon = &Set{
	Name:       "neon",
	PanelWidth: 16,
	TileRows:   6,
	tiles: []tile{
		{tile1x1NEON, tile1x2NEON}, {tile2x1NEON, tile2x2NEON},
		{narrow: tile3x1NEON}, {narrow: tile4x1NEON}, {narrow: tile5x1NEON}, {narrow: tile6x1NEON},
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
}

// tunedSets need not ask for NEON: Go itself requires it.
func tunedSets() []*Set { return []*Set{neon} }
