package main

import (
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

	inputBytes = 48
	maxRows    = 32
	halfQuads  = 4
	lineBytes  = 64
	scaleBytes = 32
	// weightLeadBytes is how far ahead weights are fetched.
	weightLeadBytes = 2048
)

var avx2 = isa{"AVX2", 8, 6}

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

// quantLoop is what the kernels of all types and sets share. Each unpacks a few
// inputs' weights into registers and runs all rows past them, with the chains in
// dst. So one loop serves any number of rows, and they share the unpacking.
type quantLoop struct {
	quant
	set          isa
	block, group reg.Register // in the weights
	x, xEnd      reg.Register // the group's inputs
	dst, stride  reg.Register
}

// start opens a function with the contract of kernel.quantKernels.
func (q quant) start(set isa) quantLoop {
	TEXT("multiply"+q.name+set.name, 0, "func(dst *float32, dstStride int, x *byte, rows int, w *byte, blocks, panels int)")
	Pragma("noescape")
	return quantLoop{
		quant: q, set: set, group: Load(Param("w"), GP64()), x: GP64(), xEnd: GP64(), block: GP64(),
		dst: Load(Param("dst"), GP64()), stride: Load(Param("dstStride"), GP64()),
	}
}

// eachGroup emits the loops round rows, and ends the function.
func (l quantLoop) eachGroup(rows func()) {
	xBytes, blocks, groups := multiple("rows", inputBytes), GP64(), GP64()
	Label("panel")
	Load(Param("x"), l.xEnd)
	Load(Param("blocks"), blocks)
	Label("block")
	MOVQ(l.group, l.block)
	ADDQ(U8(l.headerBytes()), l.group)
	if l.groups > 1 {
		MOVQ(U32(l.groups), groups)
		Label("group")
	}
	MOVQ(l.xEnd, l.x)
	ADDQ(xBytes, l.xEnd)
	for at := 0; at < l.groupBytes()+l.headerBytes()/l.groups; at += 64 {
		PREFETCHT0(Mem{Base: l.group, Disp: weightLeadBytes + at})
	}
	rows()
	ADDQ(U32(l.groupBytes()), l.group)
	if l.groups > 1 {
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

// cursor is a copy of a pointer, for a loop over rows to move.
func cursor(start reg.Register) Mem {
	at := Mem{Base: GP64()}
	MOVQ(start, at.Base)
	return at
}

func (l quantLoop) line(index, side int) Mem {
	return Mem{Base: l.group, Disp: l.factorBytes() + index*lineBytes + 32*side}
}

// highMask is where a code's bits above the fourth belong.
func (q quant) highMask() uint32 { return (1<<(q.bits-4) - 1) * 0x10101010 }

// addHighBits completes the codes of consecutive quads, which share a line of such bits.
func (l quantLoop) addHighBits(codes []vector, firstQuad, side int, mask Op) {
	width, line := l.bits-4, l.set.newVector()
	first := firstQuad * width
	VMOVUPS(l.line(4+first/8, side), line)
	for i, quad := range codes {
		moved, field := l.set.newVector(), l.set.newVector()
		switch shift := 4 - first%8 - i*width; {
		case shift > 0:
			VPSLLD(U8(shift), line, moved)
		case shift < 0:
			VPSRLD(U8(-shift), line, moved)
		default:
			moved = line
		}
		l.set.and(mask, moved, field)
		VPADDD(field, quad, quad)
	}
}

// scales returns one side's scales and, if the type has them, its minimums.
func (l quantLoop) scales(half, side int) (scale, minimum vector) {
	load := func(inBlock, inGroup int) vector {
		v, factor := l.set.newVector(), l.set.newVector()
		VCVTPH2PS(Mem{Base: l.block, Disp: inBlock*scaleBytes + 16*side}, v)
		if l.groups > 1 {
			VPMOVSXBD(Mem{Base: l.group, Disp: 16*inGroup + 8*side}, factor)
			VCVTDQ2PS(factor, factor)
			VMULPS(factor, v, v)
		}
		return v
	}
	switch {
	case l.halves:
		return load(0, half), nil
	case l.minimum:
		return load(0, 0), load(1, 1)
	default:
		return load(0, 0), nil
	}
}
