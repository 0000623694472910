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

	inputBytes = 48
	maxRows    = 32
	halfQuads  = 4
	lineBytes  = 64
	scaleBytes = 32
	// weightLeadBytes is how far ahead weights are fetched.
	weightLeadBytes = 2048
)

var avx2 = isa{"AVX2", 8, 6}

// quantLoop emits the kernel of one type. It unpacks half a group of a panel
// into eight registers and runs all rows past them, with the chains in dst. So
// one loop serves any number of rows, they share the cost of unpacking, and each
// broadcast input serves 16 columns. The first half's sums wait on the stack.
type quantLoop struct {
	quant
	block, group reg.Register // in the weights
	x, xEnd      reg.Register // the group's inputs
	dst, stride  reg.Register
	waiting      Mem
}

// sides are the two registers that span a panel.
type sides [2]vector

// generate follows the contract of kernel.quantKernels.
func (q quant) generate() {
	TEXT("multiply"+q.name+avx2.name, 0, "func(dst *float32, dstStride int, x *byte, rows int, w *byte, blocks, panels int)")
	Pragma("noescape")
	l := quantLoop{
		quant: q, group: Load(Param("w"), GP64()), x: GP64(), xEnd: GP64(), block: GP64(),
		dst: Load(Param("dst"), GP64()), stride: Load(Param("dstStride"), GP64()),
	}
	if !q.halves {
		l.waiting = Mem{Base: GP64()}
		LEAQ(AllocLocal((maxRows+1)*lineBytes).Offset(lineBytes-1), l.waiting.Base)
		ANDQ(I8(-lineBytes), l.waiting.Base)
	}
	xBytes, blocks, groups := multiple("rows", inputBytes), GP64(), GP64()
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

// rows runs every row past one half of the group.
func (l quantLoop) rows(half int) {
	var codes [2][halfQuads]vector
	var scales, minimums sides
	finishes := half == 1 || l.halves
	for side := range 2 {
		codes[side] = l.codes(half, side)
	}
	for side := 0; side < 2 && finishes; side++ {
		scales[side], minimums[side] = l.scales(half, side)
	}
	cursor := func(start reg.Register) Mem {
		at := Mem{Base: GP64()}
		MOVQ(start, at.Base)
		return at
	}
	var dst, waiting Mem
	x, label := cursor(l.x), fmt.Sprint("row", half)
	if finishes {
		dst = cursor(l.dst)
	}
	if !l.halves {
		waiting = cursor(l.waiting.Base)
	}
	Label(label)
	sums := l.dot(codes, half, x)
	if !l.halves {
		l.joinHalves(sums, half, waiting)
		ADDQ(U8(lineBytes), waiting.Base)
	}
	if finishes {
		l.extend(sums, scales, minimums, half, x, dst)
		ADDQ(l.stride, dst.Base)
	}
	ADDQ(U8(inputBytes), x.Base)
	CMPQ(x.Base, l.xEnd)
	JNE(LabelRef(label))
}

// run is the number of quads whose products are sure to fit 16 bits: a lane
// takes two codes times 127 from each.
func (q quant) run() int { return max(1, 8>>(q.bits-4)) }

func widen(sums vector) { VPMADDWD(repeated(0x00010001), sums, sums) }

// dot sums the products of half a group: in 16 bits if the whole group fits them.
func (l quantLoop) dot(codes [2][halfQuads]vector, half int, x Mem) (sums sides) {
	var partial sides
	add := func(instruction func(...Op), total *vector, term vector) {
		if *total == nil {
			*total = term
		} else {
			instruction(term, *total, *total)
		}
	}
	for i := range halfQuads {
		quad := half*halfQuads + i
		inputs := avx2.broadcast(x.Offset(inputCodes + 4*quad))
		for side := range 2 {
			pairs := YMM()
			if l.bits == 8 { // VPMADDUBSW takes the weights' magnitudes, so their signs go to the inputs
				VPSIGNB(l.line(quad, side), inputs, pairs)
				VPMADDUBSW(pairs, codes[side][i], pairs)
			} else {
				VPMADDUBSW(inputs, codes[side][i], pairs)
			}
			if add(VPADDW, &partial[side], pairs); (i+1)%l.run() == 0 {
				widen(partial[side])
				add(VPADDD, &sums[side], partial[side])
				partial[side] = nil
			}
		}
	}
	if l.run() > halfQuads {
		return partial
	}
	return sums
}

// joinHalves sets the first half's sums aside, or adds them to the second's.
func (l quantLoop) joinHalves(sums sides, half int, waiting Mem) {
	for side, v := range sums {
		switch at := waiting.Offset(32 * side); {
		case half == 0:
			VMOVDQU(v, at)
		case l.run() > halfQuads:
			VPADDW(at, v, v)
			widen(v)
		default:
			VPADDD(at, v, v)
		}
	}
}

// extend is the counterpart of kernel.Quant.extend.
func (l quantLoop) extend(sums, scales, minimums sides, half int, x, dst Mem) {
	scale := avx2.broadcast(x.Offset(inputScale))
	var sum vector
	if l.halves {
		sum = avx2.broadcast(x.Offset(inputHalfSums + 4*half))
	} else if l.bits < 8 {
		sum = avx2.broadcast(x.Offset(inputSum))
	}
	for side, v := range sums {
		VCVTDQ2PS(v, v)
		if l.minimum || l.bits == 8 {
			VMULPS(scale, v, v)
		} else {
			VFMADD213PS(sum, scale, v)
		}
		VFMADD213PS(dst.Offset(32*side), scales[side], v)
		if l.minimum {
			VFMADD231PS(minimums[side], sum, v)
		}
		VMOVUPS(v, dst.Offset(32*side))
	}
}

func (l quantLoop) line(index, side int) Mem {
	return Mem{Base: l.group, Disp: l.factorBytes() + index*lineBytes + 32*side}
}

// codes unpacks one side of half a group to unsigned bytes, a quad in each register.
func (l quantLoop) codes(half, side int) (codes [halfQuads]vector) {
	for i := range codes {
		codes[i] = YMM()
	}
	if l.bits == 8 {
		for i, v := range codes {
			VPABSB(l.line(half*halfQuads+i, side), v)
		}
		return codes
	}
	for i := 0; i < halfQuads; i += 2 {
		low, high, nibble := codes[i], codes[i+1], repeated(0x0f0f0f0f)
		VMOVDQU(l.line(2*half+i/2, side), low)
		VPSRLW(U8(4), low, high)
		VPAND(nibble, low, low)
		VPAND(nibble, high, high)
	}
	if l.bits > 4 {
		l.addHighBits(codes, half, side)
	}
	return codes
}

func (l quantLoop) addHighBits(codes [halfQuads]vector, half, side int) {
	width, line := l.bits-4, YMM()
	first := half * halfQuads * width
	VMOVDQU(l.line(4+first/8, side), line)
	for i, quad := range codes {
		moved, field := YMM(), YMM()
		switch shift := 4 - first%8 - i*width; {
		case shift > 0:
			VPSLLW(U8(shift), line, moved)
		case shift < 0:
			VPSRLW(U8(-shift), line, moved)
		default:
			moved = line
		}
		VPAND(repeated((1<<width-1)*0x10101010), moved, field)
		VPOR(field, quad, quad)
	}
}

// scales returns one side's scales and, if the type has them, its minimums.
func (l quantLoop) scales(half, side int) (scale, minimum vector) {
	load := func(inBlock, inGroup int) vector {
		v, factor := YMM(), YMM()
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
