package kernel

var codedAVX2 = map[*Coding][]codedTile{
	BF12: {
		{tile1x1BF12AVX2, tile1x2BF12AVX2, tile1x4BF12AVX2}, {tile2x1BF12AVX2, tile2x2BF12AVX2},
		{tile3x1BF12AVX2}, {tile4x1BF12AVX2}, {tile5x1BF12AVX2}, {tile6x1BF12AVX2},
	},
	fp8: fp8AVX2, fp8Short: fp8AVX2,
	mxfp4: {
		{tile1x1MXFP4AVX2, tile1x2MXFP4AVX2}, {tile2x1MXFP4AVX2, tile2x2MXFP4AVX2},
		{tile3x1MXFP4AVX2}, {tile4x1MXFP4AVX2}, {tile5x1MXFP4AVX2}, {tile6x1MXFP4AVX2},
	},
}

var fp8AVX2 = []codedTile{
	{tile1x1FP8AVX2, tile1x2FP8AVX2}, {tile2x1FP8AVX2, tile2x2FP8AVX2},
	{tile3x1FP8AVX2}, {tile4x1FP8AVX2}, {tile5x1FP8AVX2}, {tile6x1FP8AVX2},
}
