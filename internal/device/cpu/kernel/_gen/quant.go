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
	weightLeadBytes = 768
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
	TEXT("multiply"+q.name+set.name, 0, "func(dst *float32, dstStride int, x *byte, rows int, w *byte, blocks, panels, panelBytes int)")
	Pragma("noescape")
	return quantLoop{
		quant: q, set: set, group: GP64(), x: GP64(), xEnd: Load(Param("x"), GP64()), block: GP64(),
		dst: GP64(), stride: Load(Param("dstStride"), GP64()),
	}
}

// eachGroup emits the loops round rows, and ends the function. The panels take
// turns group by group, so that memory serves them side by side.
func (l quantLoop) eachGroup(rows func()) {
	first, groups, panels := Load(Param("w"), GP64()), GP64(), GP64()
	Label("block")
	MOVQ(first, argument("w"))
	ADDQ(U8(l.headerBytes()), first)
	if l.groups > 1 {
		MOVQ(U32(l.groups), groups)
		Label("group")
	}
	MOVQ(l.xEnd, l.x)
	ADDQ(multiple("rows", inputBytes), l.xEnd)
	Load(Param("panels"), panels)
	Label("panel")
	l.choosePanel(first, panels)
	for at := 0; at < l.groupBytes()+l.headerBytes()/l.groups; at += 64 {
		PREFETCHT0(Mem{Base: l.group, Disp: weightLeadBytes + at})
	}
	rows()
	DECQ(panels)
	JNE(LabelRef("panel"))
	ADDQ(U32(l.groupBytes()), first)
	if l.groups > 1 {
		DECQ(groups)
		JNE(LabelRef("group"))
	}
	DECQ(argument("blocks"))
	JNE(LabelRef("block"))
	finish()
}

// choosePanel takes the panels in the order 3, 2, 0, 1. In a steady one, the CPU would
// prefetch from panels beyond the last, which costs more than the streams gain.
func (l quantLoop) choosePanel(first, turnsLeft reg.Register) {
	LEAQ(constantVector([8]uint32{0, 1, 0, 2, 3}), l.dst)
	MOVL(Mem{Base: l.dst, Index: turnsLeft, Scale: 4}, l.dst.(reg.GPVirtual).As32())
	CMPQ(argument("panels"), U8(1))
	JNE(LabelRef("many"))
	XORQ(l.dst, l.dst)
	Label("many")
	MOVQ(l.dst, l.block)
	IMULQ(argument("panelBytes"), l.block)
	LEAQ(indexed(first, l.block, 1), l.group)
	ADDQ(argument("w"), l.block)
	SHLQ(U8(6), l.dst)
	ADDQ(argument("dst"), l.dst)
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
