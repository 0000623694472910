package kernel

import (
	"math"
	"unsafe"
)

// View is the memory of s as values of another type. Baton runs on
// little-endian machines only, so that is also how files and the wire hold them.
func View[To, From byte | uint16 | uint32 | int32 | float32](s []From) []To {
	count := uintptr(len(s)) * unsafe.Sizeof(From(0)) / unsafe.Sizeof(To(0))
	if count == 0 {
		return nil
	}
	return unsafe.Slice((*To)(unsafe.Pointer(unsafe.SliceData(s))), count)
}

// ToBF16 rounds to the nearest value, ties to even. Every NaN becomes one quiet NaN.
func ToBF16(x float32) uint16 {
	if x != x {
		return 0x7fc0
	}
	bits := math.Float32bits(x)
	return uint16((bits + 0x7fff + bits>>16&1) >> 16)
}

// FromBF16 widens exactly.
func FromBF16(bits uint16) float32 { return math.Float32frombits(uint32(bits) << 16) }

// FromF16 widens exactly.
func FromF16(bits uint16) float32 {
	sign, rest := uint32(bits&0x8000)<<16, uint32(bits&0x7fff)
	switch {
	case rest >= 0x7c00:
		rest = rest<<13 | 0x7f800000
	case rest >= 0x400:
		rest = rest<<13 + (127-15)<<23
	default:
		rest = math.Float32bits(float32(rest) * 0x1p-24)
	}
	return math.Float32frombits(sign | rest)
}

// ExpFloor is where Exp drops to zero. What is cut off could not change a sum
// that holds e^0, and what remains stays clear of slow subnormal products.
const ExpFloor = -64

// Exp is e^x for x up to 88, and 0 for NaN and below ExpFloor. Unlike math.Exp,
// it gives the same bits on every CPU.
func Exp(x float32) float32 {
	if !(x >= ExpFloor) {
		return 0
	}
	const (
		integerize = 0x1.8p23 // adding it leaves the nearest integer in the low bits
		ln2High    = 0x1.62ep-1
		ln2Low     = math.Ln2 - ln2High
	)
	shifted := float32(x*math.Log2E) + integerize
	n := shifted - integerize
	r := x - float32(n*ln2High) - float32(n*ln2Low)
	series := float32(1.0 / 720)
	for _, c := range [...]float32{1.0 / 120, 1.0 / 24, 1.0 / 6, 1.0 / 2, 1, 1} {
		series = float32(series*r) + c
	}
	return math.Float32frombits(math.Float32bits(series) + math.Float32bits(shifted)<<23)
}
