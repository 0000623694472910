package main

import (
	"math"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

const (
	groupFloatBytes = 4 * 32
	leastMagnitude  = 0x1p-100
	topShare        = 126.5
)

// generateQuantKernels writes the counterparts of quant_portable.go.
func generateQuantKernels() {
	generateQuantize(false)
	generateQuantize(true)
	for _, q := range quants {
		q.generateAVX2()
		q.generateVNNI()
		if !q.halves { // two tiles of sums for each group cost more than VNNI
			q.generateAMX()
		}
	}
}

func generateQuantize(forBytes bool) {
	name, topCode, measure := "quantize", float32(127), magnitudes
	if forBytes {
		name, topCode, measure = "quantizeShares", topShare, shares
	}
	avx2.function(name, "func(dst *byte, stride int, x *float32, blocks, groups int, sumFactor float32)")
	dst, x, blocks := Mem{Base: Load(Param("dst"), GP64())}, Load(Param("x"), GP64()), Load(Param("blocks"), GP64())
	top := avx2.splat(topCode)
	Label("block")
	largest, end := largestMagnitude(x, measure)
	inverse, scale := YMM(), XMM()
	VDIVPS(largest, top, inverse)
	VDIVSS(top.AsX(), largest.AsX(), scale)
	Label("group")
	codes, sums := roundGroup(x, inverse)
	if forBytes {
		VPSLLD(U8(7), sums, sums)
	} else {
		unit := XMM()
		VMULSS(argument("sumFactor"), scale, unit)
		VBROADCASTSS(unit, unit)
		VCVTDQ2PS(sums, sums)
		VMULPS(unit, sums, sums)
	}
	VMOVDQU(codes, dst.Offset(inputCodes))
	VBLENDPS(U8(1), scale, sums, sums)
	VMOVUPS(sums, dst)
	ADDQ(argument("stride"), dst.Base)
	ADDQ(U32(groupFloatBytes), x)
	CMPQ(x, end)
	JNE(LabelRef("group"))
	DECQ(blocks)
	JNE(LabelRef("block"))
	finish()
}

// magnitudes measures a group by its values.
func magnitudes(group Mem) []Op {
	return []Op{group, group.Offset(32), group.Offset(64), group.Offset(96)}
}

// shares measures a group as kernel.largestShare does.
func shares(group Mem) (all []Op) {
	zero := YMM()
	avx2.zero(zero)
	for half := range 2 {
		var pairs [2]vector
		for i := range pairs {
			at, negative := group.Offset(64*half+32*i), YMM()
			pairs[i] = YMM()
			VMAXPS(at, zero, pairs[i]) // in this order, both pass a NaN on
			VMINPS(at, zero, negative)
			VHADDPS(negative, pairs[i], pairs[i])
		}
		crossed := YMM()
		VPERM2F128(U8(0x21), pairs[1], pairs[0], crossed)
		VBLENDPS(U8(0xf0), pairs[1], pairs[0], pairs[0])
		VADDPS(crossed, pairs[0], pairs[0])
		all = append(all, pairs[0])
	}
	return all
}

// largestMagnitude compares the bits of a block's measures, and fills a register with the
// result. It also returns where the block ends.
func largestMagnitude(x reg.Register, measure func(group Mem) []Op) (largest vector, end reg.Register) {
	end, groups := GP64(), Load(Param("groups"), GP64())
	largest, other := avx2.splat(leastMagnitude), YMM()
	magnitude := avx2.broadcast(constantBits(math.MaxInt32))
	MOVQ(x, end)
	Label("largest")
	for _, v := range measure(Mem{Base: end}) {
		VPAND(v, magnitude, other)
		VPMAXSD(other, largest, largest)
	}
	ADDQ(U32(groupFloatBytes), end)
	DECQ(groups)
	JNE(LabelRef("largest"))
	VPERM2I128(U8(1), largest, largest, other)
	VPMAXSD(other, largest, largest)
	for _, swap := range []uint8{0x4e, 0xb1} {
		VPSHUFD(U8(swap), largest, other)
		VPMAXSD(other, largest, largest)
	}
	return largest, end
}

// roundGroup returns a group's codes, and their sums as words 1 to 3 of an inputGroup.
func roundGroup(x reg.Register, inverse vector) (codes, sums vector) {
	var v [4]vector
	for i := range v {
		v[i] = YMM()
		VMULPS(Mem{Base: x, Disp: 32 * i}, inverse, v[i])
		VCVTPS2DQ(v[i], v[i])
	}
	VPACKSSDW(v[1], v[0], v[0])
	VPACKSSDW(v[3], v[2], v[2])
	VPACKSSWB(v[2], v[0], v[0])
	codes, halves := YMM(), YMM()
	VMOVDQU(constantVector([8]uint32{0, 4, 1, 5, 2, 6, 3, 7}), codes)
	VPERMD(v[0], codes, codes)

	// VPSADBW sums unsigned bytes, so each half comes out 16 times 128 too large.
	sums, other := XMM(), XMM()
	VPXOR(repeated(0x80808080), codes, halves)
	VPSADBW(repeated(0), halves, halves)
	VPSHUFD(U8(0x4e), halves, v[1])
	VPADDD(v[1], halves, halves)
	VEXTRACTI128(U8(1), halves, other)
	VPUNPCKLDQ(other, halves.AsX(), sums) // first, second, 0, 0
	VPSHUFD(U8(0b11_11_01_11), sums, other)
	VPSHUFD(U8(0b01_00_00_11), sums, sums)
	VPADDD(other, sums, sums)
	VPSUBD(constantVector([8]uint32{0, 32 * 128, 16 * 128, 16 * 128}), sums, sums)
	return codes, sums
}
