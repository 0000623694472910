package main

import (
	"math"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// abreast is how many registers go through each instruction together. One
// exponential is a long chain, and the processor does not look far enough ahead by itself.
const abreast = 4

type vectors [abreast]reg.VecVirtual

func newVectors() (v vectors) {
	for i := range v {
		v[i] = YMM()
	}
	return v
}

// constant declares a whole register of one value.
func constant(name string, value float32) Mem {
	at := GLOBL(name, RODATA|NOPTR)
	for lane := range lanes {
		DATA(4*lane, U32(math.Float32bits(value)))
	}
	return at
}

type softmaxConstants struct {
	negativeInfinity, negativeLog2E, floor, integerize Mem
	series                                             []Mem
}

func newSoftmaxConstants() softmaxConstants {
	c := softmaxConstants{
		negativeInfinity: constant("negativeInfinity", float32(math.Inf(-1))),
		negativeLog2E:    constant("negativeLog2E", -math.Log2E),
		floor:            constant("floor", -64*math.Log2E), // kernel.ExpFloor
		integerize:       constant("integerize", 0x1.8p23),  // adding it leaves the nearest integer in the low bits
	}
	// The polynomial of the other kernels, for 2^f on [-1/2, 1/2].
	for i, value := range []float32{0.0013264727, 0.009671513, 0.055507336, 0.24022242, 0.693147, 1} {
		c.series = append(c.series, constant("series"+string(rune('0'+i)), value))
	}
	return c
}

// softmax is kernel.Set.Softmax for a positive multiple of abreast registers.
func (c softmaxConstants) softmax(name string, scaled bool) {
	function(name, "func(scores, keyScales, valueScales *float32, count int, scale float32) (largest, sum float32)")
	scores := load("scores")
	center, scale := c.largest(scores, scaled), YMM()
	VMOVSS(center.AsX(), result("largest"))
	VBROADCASTSS(center.AsX(), center)
	VBROADCASTSS(argument("scale"), scale)
	VMULPS(c.negativeLog2E, scale, scale)

	total, valueScales := YMM(), load("valueScales")
	VPXOR(total, total, total)
	eachRound("power", func(at func(reg.Register, int) Mem) {
		t := newVectors()
		for i := range t {
			VSUBPS(at(scores, i), center, t[i])
			VMULPS(scale, t[i], t[i])
		}
		for i, power := range c.exp2(t) {
			VADDPS(power, total, total)
			if scaled {
				VMULPS(at(valueScales, i), power, power)
			}
			VMOVUPS(power, at(scores, i))
		}
	})
	fold(VADDPS, total)
	VMOVSS(total.AsX(), result("sum"))
	finish()
}

// largest applies the keys' scales, and returns the maximum in the first lane. It passes over NaN.
func (c softmaxConstants) largest(scores reg.Register, scaled bool) reg.VecVirtual {
	maxima, keyScales := newVectors(), load("keyScales")
	for _, v := range maxima {
		VMOVUPS(c.negativeInfinity, v)
	}
	eachRound("largest", func(at func(reg.Register, int) Mem) {
		for i, v := range newVectors() {
			VMOVUPS(at(scores, i), v)
			if scaled {
				VMULPS(at(keyScales, i), v, v)
				VMOVUPS(v, at(scores, i))
			}
			VMAXPS(maxima[i], v, maxima[i])
		}
	})
	VMAXPS(maxima[1], maxima[0], maxima[0])
	VMAXPS(maxima[3], maxima[2], maxima[2])
	VMAXPS(maxima[2], maxima[0], maxima[0])
	fold(VMAXPS, maxima[0])
	return maxima[0]
}

// exp2 destroys t. NaN and what is below the floor count as the floor.
func (c softmaxConstants) exp2(t vectors) vectors {
	shifted, power := newVectors(), newVectors()
	all := func(emit func(i int)) {
		for i := range abreast {
			emit(i)
		}
	}
	// One register is left for constants. As memory operands they would make loads the limit.
	operand := YMM()
	VMOVUPS(c.floor, operand)
	all(func(i int) { VMAXPS(operand, t[i], t[i]) })
	VMOVUPS(c.integerize, operand)
	all(func(i int) { VADDPS(operand, t[i], shifted[i]) })
	all(func(i int) { VSUBPS(operand, shifted[i], power[i]) })
	all(func(i int) { VSUBPS(power[i], t[i], t[i]) })
	VMOVUPS(c.series[0], operand)
	all(func(i int) { VMOVAPS(operand, power[i]) })
	for _, coefficient := range c.series[1:] {
		VMOVUPS(coefficient, operand)
		all(func(i int) { VFMADD213PS(operand, t[i], power[i]) })
	}
	all(func(i int) { VPSLLD(U8(23), shifted[i], shifted[i]) })
	all(func(i int) { VPADDD(shifted[i], power[i], power[i]) })
	return power
}

// eachRound loops over count values. at is the place of a round's i-th register in an array.
func eachRound(label string, body func(at func(array reg.Register, i int) Mem)) {
	index := GP64()
	XORQ(index, index)
	Label(label)
	body(func(array reg.Register, i int) Mem {
		return Mem{Base: array, Index: index, Scale: 4, Disp: i * vectorBytes}
	})
	ADDQ(U8(abreast*lanes), index)
	CMPQ(index, argument("count"))
	JLT(LabelRef(label))
}

// fold combines the lanes of v in its first.
func fold(combine func(...Op), v reg.VecVirtual) {
	upper := XMM()
	VEXTRACTF128(U8(1), v, upper)
	combine(upper, v.AsX(), v.AsX())
	VMOVHLPS(v.AsX(), v.AsX(), upper)
	combine(upper, v.AsX(), v.AsX())
	VMOVSHDUP(v.AsX(), upper)
	combine(upper, v.AsX(), v.AsX())
}
