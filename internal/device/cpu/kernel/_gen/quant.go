package main

import (
	"fmt"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// quant mirrors kernel.Quant, which describes the layout.
type quant struct {
	name            string
	bits, groups    int
	minimum, halves bool
}

var quants = []quant{
	{name: "Q8_0", bits: 8, groups: 1},
	{name: "Q4_0", bits: 4, groups: 1},
	{name: "Q5_0", bits: 5, groups: 1},
	{name: "Q5_1", bits: 5, groups: 1, minimum: true},
	{name: "Q4_K", bits: 4, groups: 8, minimum: true},
	{name: "Q5_K", bits: 5, groups: 8, minimum: true},
	{name: "Q6_K", bits: 6, groups: 8, halves: true},
}

// Offsets in a kernel.inputGroup, and sizes in a panel.
const (
	inputScale, inputSum, inputHalfSums, inputCodes = 0, 4, 8, 16

	groupQuads = 8
	lineBytes  = 64
	scaleBytes = 32
	// weightLeadBytes is how far ahead weights are fetched.
	weightLeadBytes = 2048
)

var avx2 = isa{"AVX2", 8, 6}

// split says whether each activation comes as two digits: see splitGroupBytes in package kernel.
func (q quant) split() bool { return q.bits == 8 }

func inputBytes(split bool) int {
	if split {
		return inputCodes + 64
	}
	return inputCodes + 32
}

// quantLoop emits the kernel of one type. It unpacks a group of eight columns
// into registers and runs all rows past them, with the chains in dst. So one
// loop serves any number of rows, and they share the cost of unpacking.
type quantLoop struct {
	quant
	block, group reg.Register // in the weights
	x, xEnd      reg.Register // the group's inputs
	dst, stride  reg.Register
	ones         vector
}

// generate follows the contract of kernel.quantKernels.
func (q quant) generate() {
	avx2.function("multiply"+q.name, "func(dst *float32, dstStride int, x *byte, rows int, w *byte, blocks, panels int)")
	l := quantLoop{
		quant: q, group: Load(Param("w"), GP64()), x: GP64(), xEnd: GP64(), block: GP64(),
		dst: Load(Param("dst"), GP64()), stride: Load(Param("dstStride"), GP64()), ones: avx2.broadcast(constantBits(0x00010001)),
	}
	xBytes, blocks, groups := multiple("rows", inputBytes(q.split())), GP64(), GP64()
	Label("panel")
	Load(Param("x"), l.xEnd)
	Load(Param("blocks"), blocks)
	Label("block")
	MOVQ(l.group, l.block)
	ADDQ(U8(q.headerBytes()), l.group)
	if q.groups > 1 {
		MOVQ(U32(q.groups), groups)
		Label("group")
	}
	MOVQ(l.xEnd, l.x)
	ADDQ(xBytes, l.xEnd)
	for at := 0; at < q.groupBytes()+q.headerBytes()/q.groups; at += 64 {
		PREFETCHT0(Mem{Base: l.group, Disp: weightLeadBytes + at})
	}
	l.rows(0)
	l.rows(1)
	ADDQ(U32(q.groupBytes()), l.group)
	if q.groups > 1 {
		DECQ(groups)
		JNE(LabelRef("group"))
	}
	DECQ(blocks)
	JNE(LabelRef("block"))
	ADDQ(U8(lineBytes), l.dst)
	DECQ(argument("panels"))
	JNE(LabelRef("panel"))
	finish()
}

func (q quant) headerBytes() int {
	if q.minimum {
		return 2 * scaleBytes
	}
	return scaleBytes
}

func (q quant) factorBytes() int {
	if q.groups > 1 {
		return scaleBytes
	}
	return 0
}

func (q quant) groupBytes() int { return q.factorBytes() + q.bits*lineBytes }

// rows extends the chains of one side of the panel by a group.
func (l quantLoop) rows(side int) {
	codes := l.codes(side)
	scale, second := l.scales(side)
	x, dst, label := Mem{Base: GP64()}, Mem{Base: GP64(), Disp: 32 * side}, fmt.Sprint("row", side)
	MOVQ(l.x, x.Base)
	MOVQ(l.dst, dst.Base)
	Label(label)
	var total vector
	switch {
	case l.halves:
		total = l.scaled(l.dot(codes[:4], x.Offset(inputCodes)), x, inputHalfSums)
		VFMADD213PS(dst, scale, total)
		VFMADD231PS(second, l.scaled(l.dot(codes[4:], x.Offset(inputCodes+16)), x, inputHalfSums+4), total)
	case l.split():
		total = times(l.splitDot(codes, x), x)
		VFMADD213PS(dst, scale, total)
	case l.minimum:
		total = times(l.dot(codes, x.Offset(inputCodes)), x)
		VFMADD213PS(dst, scale, total)
		VFMADD231PS(second, avx2.broadcast(x.Offset(inputSum)), total)
	default:
		total = l.scaled(l.dot(codes, x.Offset(inputCodes)), x, inputSum)
		VFMADD213PS(dst, scale, total)
	}
	VMOVUPS(total, dst)
	ADDQ(U8(inputBytes(l.split())), x.Base)
	ADDQ(l.stride, dst.Base)
	CMPQ(x.Base, l.xEnd)
	JNE(LabelRef(label))
}

// times turns integer sums into their product with the input's scale.
func times(sums vector, x Mem) vector {
	VCVTDQ2PS(sums, sums)
	VMULPS(avx2.broadcast(x.Offset(inputScale)), sums, sums)
	return sums
}

// scaled is times, plus one of the input's sums.
func (quantLoop) scaled(sums vector, x Mem, sum int) vector {
	VCVTDQ2PS(sums, sums)
	VFMADD213PS(avx2.broadcast(x.Offset(sum)), avx2.broadcast(x.Offset(inputScale)), sums)
	return sums
}

// dot sums products in 16 bits for as long as they are sure to fit: a lane
// takes two codes times 127 from each quad.
func (l quantLoop) dot(codes []vector, x Mem) vector {
	run := groupQuads >> (l.bits - 4)
	sums := widened(codes[:run], x, l.ones)
	for quad := run; quad < len(codes); quad += run {
		VPADDD(widened(codes[quad:quad+run], x.Offset(4*quad), l.ones), sums, sums)
	}
	return sums
}

// splitDot takes the high and the low digits in turn, and then takes back the
// 128 that made the weights unsigned.
func (l quantLoop) splitDot(codes []vector, x Mem) vector {
	sums := widened(codes, x.Offset(inputCodes), repeated(0x00100010))
	VPADDD(avx2.broadcast(x.Offset(inputSum)), sums, sums)
	VPADDD(widened(codes, x.Offset(inputCodes+32), l.ones), sums, sums)
	return sums
}

// widened sums the products of consecutive quads, and multiplies them by a factor.
func widened(codes []vector, x Mem, factor Op) vector {
	var sums vector
	for quad, w := range codes {
		pairs := YMM()
		VPBROADCASTD(x.Offset(4*quad), pairs)
		VPMADDUBSW(pairs, w, pairs)
		if quad == 0 {
			sums = pairs
		} else {
			VPADDW(pairs, sums, sums)
		}
	}
	VPMADDWD(factor, sums, sums)
	return sums
}

// codes unpacks one side of a group to unsigned bytes, a quad in each register.
func (l quantLoop) codes(side int) []vector {
	line := func(i int) vector {
		v := YMM()
		VMOVDQU(Mem{Base: l.group, Disp: l.factorBytes() + i*lineBytes + 32*side}, v)
		return v
	}
	var codes []vector
	if l.split() {
		sign := avx2.broadcast(constantBits(0x80808080))
		for quad := range groupQuads {
			codes = append(codes, YMM())
			VPXOR(Mem{Base: l.group, Disp: quad*lineBytes + 32*side}, sign, codes[quad])
		}
		return codes
	}
	nibble := avx2.broadcast(constantBits(0x0f0f0f0f))
	for i := range 4 {
		low, high := line(i), YMM()
		VPSRLW(U8(4), low, high)
		VPAND(nibble, low, low)
		VPAND(nibble, high, high)
		codes = append(codes, low, high)
	}
	if extra := l.bits - 4; extra > 0 {
		mask := avx2.broadcast(constantBits((1<<extra - 1) * 0x10101010))
		for i := range extra {
			addHighBits(codes[i*groupQuads/extra:][:groupQuads/extra], line(4+i), extra, mask)
		}
	}
	return codes
}

// addHighBits gives each quad the next field of a line.
func addHighBits(codes []vector, line vector, width int, mask vector) {
	for i, quad := range codes {
		moved, field := YMM(), YMM()
		switch shift := 4 - i*width; {
		case shift > 0:
			VPSLLW(U8(shift), line, moved)
		case shift < 0:
			VPSRLW(U8(-shift), line, moved)
		default:
			moved = line
		}
		VPAND(mask, moved, field)
		VPOR(field, quad, quad)
	}
}

// scales returns a side's scales, and its minimums or the scales of the second half.
func (l quantLoop) scales(side int) (scale, second vector) {
	scale = YMM()
	VCVTPH2PS(Mem{Base: l.block, Disp: 16 * side}, scale)
	if l.minimum {
		second = YMM()
		VCVTPH2PS(Mem{Base: l.block, Disp: scaleBytes + 16*side}, second)
	} else {
		second = scale
	}
	if l.groups == 1 {
		return scale, second
	}
	timesFactor := func(v vector, at int) vector {
		factor := YMM()
		VPMOVSXBD(Mem{Base: l.group, Disp: at + 8*side}, factor)
		VCVTDQ2PS(factor, factor)
		VMULPS(v, factor, factor)
		return factor
	}
	return timesFactor(scale, 0), timesFactor(second, 16)
}

// repeated is a register's worth of one word in the table of constants.
func repeated(word uint32) Mem {
	return constantVector([8]uint32{word, word, word, word, word, word, word, word})
}

func constantVector(words [8]uint32) Mem {
	at := 0
	for ; at+len(words) <= len(constants); at += len(words) {
		if [8]uint32(constants[at:]) == words {
			return constantsAt(at)
		}
	}
	at = (len(constants) + 7) &^ 7 // aligned, so that no load straddles two lines
	constants = append(append(constants, make([]uint32, at-len(constants))...), words[:]...)
	return constantsAt(at)
}
