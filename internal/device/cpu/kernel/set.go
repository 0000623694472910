// Package kernel holds the CPU's arithmetic: a portable reference, assembly
// for x86 and arm64 vector units, and the layout of the weights that all read. It
// knows nothing of threads, tensors or the cache, which package cpu arranges.
//
// Within one Set, an output's bits depend only on the inputs that define it.
package kernel

import "slices"

//go:generate go run -C _gen . -out ../kernels_amd64.s -stubs ../kernels_amd64.go -pkg kernel

// Numerics is raised whenever any bit of any result changes, here or in package cpu.
const Numerics = 4

// Set is one implementation of every kernel. Its methods panic if their slices
// differ in length.
type Set struct {
	Name       string
	PanelWidth int // columns in a panel of weights: two vectors
	TileRows   int // rows that Multiply keeps in registers

	pairs  bool   // BF16 weights are stored as BF16Pairs
	tiles  []tile // by rows-1; nil for the reference
	vector vectorKernels
	quant  quantTable

	coded    map[*Coding][]codedTile // by rows-1; minifloats without tiles are decoded in Go
	narrower *Set                    // see Coder

	multiplyPairs func(Product) // if set, it takes the place of tiles for BF16Pairs
}

// vectorKernels trust their callers: all slices are as long as the first.
type vectorKernels struct {
	add          func(dst, src []float32)
	blend        func(dst, src []float32, dstScale, srcScale float32)
	normalize    func(dst, x, weight []float32, center, scale float32)
	swiGLU       func(dst, gate, up []float32)
	gelu         func(x []float32)
	rotate       func(low, high, cos, sin []float32)
	sum          func(x []float32) float32
	sumSquares   func(x []float32, center float32) float32
	largest      func(x []float32) float32
	expSum       func(dst, x []float32, center, scale float32) float32
	countAtLeast func(keys []float32, floor float32) float32
	sumAtLeast   func(keys, values []float32, floor float32) float32
	round        func(dst []uint16, src []float32)                                                     // whole panels only
	transpose    func(dst, src *uint16, dstPair, dstOdd, dstNext, srcPair, srcOdd, srcNext, count int) // nil for the reference
}

// Supported lists the sets that this CPU can run, best first and Portable last.
func Supported() []*Set {
	return slices.Concat(tunedSets(), []*Set{Portable})
}

func sameLength(a, b int) {
	if a != b {
		panic("kernel: slices differ in length")
	}
}

// Add computes dst += src.
func (s *Set) Add(dst, src []float32) {
	sameLength(len(dst), len(src))
	s.vector.add(dst, src)
}

// Blend computes dst = dst*dstScale + src*srcScale.
func (s *Set) Blend(dst, src []float32, dstScale, srcScale float32) {
	sameLength(len(dst), len(src))
	s.vector.blend(dst, src, dstScale, srcScale)
}

// Normalize computes dst = (x-center) * scale * weight. dst may be x.
func (s *Set) Normalize(dst, x, weight []float32, center, scale float32) {
	sameLength(len(dst), len(x))
	sameLength(len(dst), len(weight))
	s.vector.normalize(dst, x, weight, center, scale)
}

// SwiGLU computes dst = silu(gate) * up. dst may be gate.
func (s *Set) SwiGLU(dst, gate, up []float32) {
	sameLength(len(dst), len(gate))
	sameLength(len(dst), len(up))
	s.vector.swiGLU(dst, gate, up)
}

// GELU applies the tanh approximation in place.
func (s *Set) GELU(x []float32) { s.vector.gelu(x) }

// Rotate turns each point (low[i], high[i]) by the angle of cos[i] and sin[i].
func (s *Set) Rotate(low, high, cos, sin []float32) {
	sameLength(len(low), len(high))
	sameLength(len(low), len(cos))
	sameLength(len(low), len(sin))
	s.vector.rotate(low, high, cos, sin)
}

// Sum adds up x.
func (s *Set) Sum(x []float32) float32 { return s.vector.sum(x) }

// SumSquares adds up (x-center)².
func (s *Set) SumSquares(x []float32, center float32) float32 {
	return s.vector.sumSquares(x, center)
}

// Max is the largest value that is not NaN, or -Inf if there is none.
func (s *Set) Max(x []float32) float32 { return s.vector.largest(x) }

// ExpSum computes dst = Exp((x-center) * scale) and adds it up. dst may be x.
func (s *Set) ExpSum(dst, x []float32, center, scale float32) float32 {
	sameLength(len(dst), len(x))
	return s.vector.expSum(dst, x, center, scale)
}

// CountAtLeast counts the keys that reach floor. It is exact up to 2^24.
func (s *Set) CountAtLeast(keys []float32, floor float32) int {
	return int(s.vector.countAtLeast(keys, floor))
}

// SumAtLeast adds up the values whose keys reach floor.
func (s *Set) SumAtLeast(keys, values []float32, floor float32) float32 {
	sameLength(len(keys), len(values))
	return s.vector.sumAtLeast(keys, values, floor)
}

// Round applies ToBF16 to every value.
func (s *Set) Round(dst []uint16, src []float32) {
	sameLength(len(dst), len(src))
	whole := len(dst) &^ (s.PanelWidth - 1)
	s.vector.round(dst[:whole], src[:whole])
	roundPortable(dst[whole:], src[whole:])
}
