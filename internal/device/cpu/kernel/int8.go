package kernel

import (
	"encoding/binary"
	"math"
)

// QuantizeInt8 writes src, stride bytes apart, as the nearest multiples of the scale
// that it returns, the largest as ±127. Its bits are the same on every CPU. If src
// has a NaN or an infinity, the scale is NaN.
func QuantizeInt8(dst []byte, stride int, src []float32) (scale float32) {
	const (
		negligible = 0x1p-64  // its scale's products could be slow subnormals
		integerize = 0x1.8p23 // adding it leaves the nearest integer in the low bits
	)
	var bits uint32
	for _, v := range View[uint32](src) {
		bits = max(bits, v<<1)
	}
	largest := math.Float32frombits(bits >> 1)
	if largest < negligible || !(largest <= math.MaxFloat32) {
		for i := range src {
			dst[i*stride] = 0
		}
		if largest < negligible {
			return 0
		}
		return float32(math.NaN())
	}
	inverse, at := 127/largest, 0
	for _, v := range src {
		dst[at] = byte(math.Float32bits(float32(v*inverse) + integerize))
		at += stride
	}
	return largest / 127
}

// WidenInt8 converts signed bytes exactly.
func (s *Set) WidenInt8(dst []float32, src []byte) {
	sameLength(len(dst), len(src))
	whole := 0
	if widen := s.cacheKernels().widen; widen != nil && len(dst) >= pagePanel {
		whole = len(dst) &^ (pagePanel - 1)
		widen(&dst[0], &src[0], whole)
	}
	for i := whole; i < len(dst); i++ {
		dst[i] = float32(int8(src[i]))
	}
}

// TransposeBytes sets dst to the transpose of rows by columns of src, both multiples of SquareSide.
func TransposeBytes(dst []byte, dstStride int, src []byte, srcStride, rows, columns int) {
	for row := 0; row < rows; row += SquareSide {
		for column := 0; column < columns; column += SquareSide {
			transposeByteSquare(dst[column*dstStride+row:], dstStride, src[row*srcStride+column:], srcStride)
		}
	}
}

// transposeByteSquare holds a row in a word, and exchanges ever smaller corners.
func transposeByteSquare(dst []byte, dstStride int, src []byte, srcStride int) {
	get := func(row int) uint64 { return binary.LittleEndian.Uint64(src[row*srcStride:][:8]) }
	put := func(row int, word uint64) { binary.LittleEndian.PutUint64(dst[row*dstStride:][:8], word) }
	const words, halves, bytes = 0x00000000ffffffff, 0x0000ffff0000ffff, 0x00ff00ff00ff00ff
	r0, r4 := exchange(get(0), get(4), 32, words)
	r1, r5 := exchange(get(1), get(5), 32, words)
	r2, r6 := exchange(get(2), get(6), 32, words)
	r3, r7 := exchange(get(3), get(7), 32, words)
	r0, r2 = exchange(r0, r2, 16, halves)
	r1, r3 = exchange(r1, r3, 16, halves)
	r4, r6 = exchange(r4, r6, 16, halves)
	r5, r7 = exchange(r5, r7, 16, halves)
	putPair := func(row int, upper, lower uint64) {
		upper, lower = exchange(upper, lower, 8, bytes)
		put(row, upper)
		put(row+1, lower)
	}
	putPair(0, r0, r1)
	putPair(2, r2, r3)
	putPair(4, r4, r5)
	putPair(6, r6, r7)
}

// exchange swaps the masked bits of lower with those of upper that lie shift higher.
func exchange(upper, lower uint64, shift uint, mask uint64) (_, _ uint64) {
	difference := (upper>>shift ^ lower) & mask
	return upper ^ difference<<shift, lower ^ difference
}
