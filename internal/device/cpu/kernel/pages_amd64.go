package kernel

var cacheAVX2 = cacheKernels{
	bf16: pageKernels{
		{pages1x1BF16AVX2, pages2x1BF16AVX2, pages3x1BF16AVX2, pages4x1BF16AVX2, pages5x1BF16AVX2, pages6x1BF16AVX2},
		{pages1x2BF16AVX2, pages2x2BF16AVX2, pages3x2BF16AVX2},
	},
	int8: pageKernels{
		{pages1x1Int8AVX2, pages2x1Int8AVX2, pages3x1Int8AVX2, pages4x1Int8AVX2, pages5x1Int8AVX2, pages6x1Int8AVX2},
		{pages1x2Int8AVX2, pages2x2Int8AVX2, pages3x2Int8AVX2},
	},
	widen:         widenAVX2,
	softmax:       softmaxAVX2,
	scaledSoftmax: scaledSoftmaxAVX2,
}

var noCacheKernels cacheKernels

// Every tuned x86 set has AVX2.
func (s *Set) cacheKernels() *cacheKernels {
	if s == Portable {
		return &noCacheKernels
	}
	return &cacheAVX2
}
