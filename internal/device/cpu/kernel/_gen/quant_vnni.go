package main

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
)

var vnni = isa{name: "VNNI", lanes: 16}

// vnniLoop holds a whole group of a panel, a quad in each register.
type vnniLoop struct {
	quantLoop
	mask vector // of the low four bits of each byte or, for 8-bit codes, of the sign
}

func (q quant) generateVNNI() {
	mask := uint32(0x0f0f0f0f)
	if q.bits == 8 {
		mask = 0x80808080
	}
	l := vnniLoop{q.start(vnni), vnni.broadcast(constantBits(mask))}
	l.eachGroup(l.rows)
}

func (l vnniLoop) rows() {
	codes := l.codes()
	starts := l.starts(codes)
	scale, second := l.scales(0, 0)
	if l.halves {
		second, _ = l.scales(1, 0)
	}
	x, dst := cursor(l.x), cursor(l.dst)
	Label("row")
	total, other := l.dot(starts[0], codes[0], x.Offset(inputCodes)), l.dot(starts[1], codes[1], x.Offset(inputCodes+4*halfQuads))
	inputs := vnni.broadcast(x.Offset(inputScale))
	sumAt := inputHalfSums
	if !l.halves {
		VPADDD(other, total, total)
		sumAt = inputSum
	}
	VCVTDQ2PS(total, total)
	if l.minimum || l.bits == 8 {
		VMULPS(inputs, total, total)
	} else {
		VFMADD213PS_BCST(x.Offset(sumAt), inputs, total)
	}
	VFMADD213PS(dst, scale, total)
	if l.halves {
		VCVTDQ2PS(other, other)
		VFMADD213PS_BCST(x.Offset(sumAt+4), inputs, other)
		VFMADD231PS(other, second, total)
	} else if l.minimum {
		VFMADD231PS_BCST(x.Offset(inputSum), second, total)
	}
	VMOVUPS(total, dst)
	ADDQ(l.stride, dst.Base)
	ADDQ(U8(inputBytes), x.Base)
	CMPQ(x.Base, l.xEnd)
	JNE(LabelRef("row"))
}

// dot sums the products of half a group. One operand of VPDPBUSD is unsigned, so
// inputs gain 128 where codes are signed.
func (l vnniLoop) dot(start vector, codes []vector, x Mem) vector {
	sums := ZMM()
	VMOVAPS(start, sums)
	for i, quad := range codes {
		if l.bits == 8 {
			inputs := ZMM()
			VPXORD_BCST(x.Offset(4*i), l.mask, inputs)
			VPDPBUSD(quad, inputs, sums)
		} else {
			VPDPBUSD_BCST(x.Offset(4*i), quad, sums)
		}
	}
	return sums
}

// starts returns what each half's sums start from, which takes back dot's 128.
func (l vnniLoop) starts(codes [2][]vector) (starts [2]vector) {
	zero := ZMM()
	vnni.zero(zero)
	if l.bits < 8 {
		return [2]vector{zero, zero}
	}
	for half := range starts {
		starts[half] = ZMM()
		vnni.zero(starts[half])
		for _, quad := range codes[half] {
			VPDPBUSD(quad, l.mask, starts[half])
		}
		VPSUBD(starts[half], zero, starts[half])
	}
	return starts
}

// codes unpacks both halves of a group.
func (l vnniLoop) codes() (codes [2][]vector) {
	for quad := range 2 * halfQuads {
		v := ZMM()
		switch {
		case l.bits == 8:
			VMOVUPS(l.line(quad, 0), v)
		case quad%2 == 0:
			VPANDD(l.line(quad/2, 0), l.mask, v)
		default:
			VPSRLD(U8(4), l.line(quad/2, 0), v)
			VPANDD(l.mask, v, v)
		}
		codes[quad/halfQuads] = append(codes[quad/halfQuads], v)
	}
	if l.bits > 4 && l.bits < 8 {
		mask := vnni.broadcast(constantBits(l.highMask()))
		l.addHighBits(codes[0], 0, 0, mask)
		l.addHighBits(codes[1], halfQuads, 0, mask)
	}
	return codes
}
