package kernel

var cacheNEON = cacheKernels{
	bf16: pageKernels{
		{pages1x1BF16NEON, pages2x1BF16NEON, pages3x1BF16NEON, pages4x1BF16NEON, pages5x1BF16NEON, pages6x1BF16NEON},
		{pages1x2BF16NEON, pages2x2BF16NEON},
	},
	int8: pageKernels{
		{pages1x1Int8NEON, pages2x1Int8NEON, pages3x1Int8NEON, pages4x1Int8NEON, pages5x1Int8NEON, pages6x1Int8NEON},
		{pages1x2Int8NEON, pages2x2Int8NEON},
	},
	widen: widenNEON,
}

var noCacheKernels cacheKernels

func (s *Set) cacheKernels() *cacheKernels {
	if s == Portable {
		return &noCacheKernels
	}
	return &cacheNEON
}
