//go:build !amd64 && !arm64

package kernel

var noCacheKernels cacheKernels

func (*Set) cacheKernels() *cacheKernels { return &noCacheKernels }
