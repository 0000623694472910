package main

import (
	"fmt"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
)

// avx2Loop has the registers for half a group at a time, if each broadcast input
// is to serve all 16 columns. The first half's sums wait on the stack.
type avx2Loop struct {
	quantLoop
	waiting Mem
}

// sides are the two registers that span a panel.
type sides [2]vector

func (q quant) generateAVX2() {
	l := avx2Loop{quantLoop: q.start(avx2)}
	if !q.halves {
		l.waiting = Mem{Base: GP64()}
		LEAQ(AllocLocal((maxRows+1)*lineBytes).Offset(lineBytes-1), l.waiting.Base)
		ANDQ(I8(-lineBytes), l.waiting.Base)
	}
	l.eachGroup(func() {
		l.rows(0)
		l.rows(1)
	})
}

// rows runs every row past one half of the group.
func (l avx2Loop) rows(half int) {
	var codes [2][halfQuads]vector
	var scales, minimums sides
	finishes := half == 1 || l.halves
	for side := range 2 {
		codes[side] = l.codes(half, side)
	}
	for side := 0; side < 2 && finishes; side++ {
		scales[side], minimums[side] = l.scales(half, side)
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
	if l.bits == 8 && half == 0 {
		excess := avx2.broadcast(x.Offset(inputSum))
		for _, v := range sums {
			VPSUBD(excess, v, v)
		}
	}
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
// takes two codes times 127 from each. For 8 bits, kernel.largestShare sees to it.
func (q quant) run() int { return max(2, 8>>(q.bits-4)) }

func widen(sums vector) { VPMADDWD(repeated(0x00010001), sums, sums) }

// dot sums the products of half a group: in 16 bits if the whole group fits them.
func (l avx2Loop) dot(codes [2][halfQuads]vector, half int, x Mem) (sums sides) {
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
			VPMADDUBSW(inputs, codes[side][i], pairs)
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
func (l avx2Loop) joinHalves(sums sides, half int, waiting Mem) {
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
func (l avx2Loop) extend(sums, scales, minimums sides, half int, x, dst Mem) {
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

// codes unpacks one side of half a group to unsigned bytes, a quad in each register.
func (l avx2Loop) codes(half, side int) (codes [halfQuads]vector) {
	for i := range codes {
		codes[i] = YMM()
	}
	if l.bits == 8 {
		signs := avx2.broadcast(constantBits(0x80808080))
		for i, v := range codes {
			VPXOR(l.line(half*halfQuads+i, side), signs, v)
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
		l.addHighBits(codes[:], half*halfQuads, side, repeated(l.highMask()))
	}
	return codes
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
