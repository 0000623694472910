package main

import (
	"math"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
)

// generateVectorKernels writes the counterparts of the functions in portable.go.
func (s isa) generateVectorKernels() {
	for _, generate := range []func(){
		s.add, s.blend, s.normalize, s.swiGLU, s.gelu, s.rotate,
		s.total, s.sumSquares, s.largest, s.expSum, s.countAtLeast, s.sumAtLeast, s.round,
	} {
		generate()
		finish()
	}
}

func (s isa) add() {
	s.function("add", "func(dst, src []float32)")
	dst, src := base("dst"), base("src")
	s.sweep("dst", 1, func(w window) {
		v := w.load(dst)
		VADDPS(w.load(src), v, v)
		w.store(v, dst)
	})
}

func (s isa) blend() {
	s.function("blend", "func(dst, src []float32, dstScale, srcScale float32)")
	dst, src := base("dst"), base("src")
	dstScale, srcScale := s.broadcast(argument("dstScale")), s.broadcast(argument("srcScale"))
	s.sweep("dst", 1, func(w window) {
		v := w.load(dst)
		VMULPS(dstScale, v, v)
		VFMADD231PS(srcScale, w.load(src), v)
		w.store(v, dst)
	})
}

func (s isa) normalize() {
	s.function("normalize", "func(dst, x, weight []float32, center, scale float32)")
	dst, x, weight := base("dst"), base("x"), base("weight")
	center, scale := s.broadcast(argument("center")), s.broadcast(argument("scale"))
	s.sweep("dst", 1, func(w window) {
		v := w.load(x)
		VSUBPS(center, v, v)
		VMULPS(scale, v, v)
		VMULPS(w.load(weight), v, v)
		w.store(v, dst)
	})
}

// exp2 loads its constants, and returns an emitter of 2^t for t up to 128. As
// in kernel.Exp, NaN and very low values give 0. The emitter destroys t.
func (s isa) exp2() (emit func(t vector) vector, one vector) {
	const expFloor = -64
	// Adding integerize leaves the nearest integer in the low bits.
	integerize, floor := s.splat(0x1.8p23), s.splat(expFloor*math.Log2E)
	// The minimax polynomial for 2^f on [-1/2, 1/2] that is exact at 0. Its
	// relative error is 1e-7.
	var coefficients []vector
	for _, c := range []float32{0.0013264727, 0.009671513, 0.055507336, 0.24022242, 0.693147, 1} {
		coefficients = append(coefficients, s.splat(c))
	}
	return func(t vector) vector {
		inRange := s.compare(t, atLeast, floor)
		shifted, power := s.newVector(), s.newVector()
		VADDPS(integerize, t, shifted)
		VSUBPS(integerize, shifted, power)
		VSUBPS(power, t, t)
		VMOVAPS(coefficients[0], power)
		for _, c := range coefficients[1:] {
			VFMADD213PS(c, t, power)
		}
		VPSLLD(U8(23), shifted, shifted)
		VPADDD(shifted, power, power)
		s.keep(inRange, power)
		return power
	}, coefficients[len(coefficients)-1]
}

// gate returns an emitter of x /= 1 + 2^t, which destroys t.
func (s isa) gate() func(x, t vector) {
	exp2, one := s.exp2()
	return func(x, t vector) {
		VMINPS(s.splat(128), t, t) // 2^128 comes out as infinity
		divisor := exp2(t)
		VADDPS(one, divisor, divisor)
		VDIVPS(divisor, x, x)
	}
}

func (s isa) swiGLU() {
	s.function("swiGLU", "func(dst, gate, up []float32)")
	dst, gates, up := base("dst"), base("gate"), base("up")
	gate := s.gate()
	s.sweep("dst", 1, func(w window) {
		x, t := w.load(gates), s.splat(-math.Log2E)
		VMULPS(x, t, t)
		gate(x, t)
		VMULPS(w.load(up), x, x)
		w.store(x, dst)
	})
}

func (s isa) gelu() {
	const linear = -math.Log2E * 2 * math.Sqrt2 / math.SqrtPi
	s.function("gelu", "func(x []float32)")
	values := base("x")
	gate := s.gate()
	s.sweep("x", 1, func(w window) {
		x, t := w.load(values), s.newVector()
		VMULPS(x, x, t)
		VFMADD213PS(s.splat(linear), s.splat(0.044715*linear), t)
		VMULPS(x, t, t)
		gate(x, t)
		w.store(x, values)
	})
}

func (s isa) rotate() {
	s.function("rotate", "func(low, high, cos, sin []float32)")
	low, high, cosines, sines := base("low"), base("high"), base("cos"), base("sin")
	s.sweep("low", 1, func(w window) {
		a, b, cos, sin := w.load(low), w.load(high), w.load(cosines), w.load(sines)
		newLow, newHigh := s.newVector(), s.newVector()
		VMULPS(cos, a, newLow)
		VFNMADD231PS(sin, b, newLow)
		VMULPS(cos, b, newHigh)
		VFMADD231PS(sin, a, newHigh)
		w.store(newLow, low)
		w.store(newHigh, high)
	})
}

func (s isa) total() {
	s.function("sum", "func(x []float32) float32")
	x := base("x")
	s.reduce("x", 4, VADDPS, 0, func(w window) vector { return w.load(x) })
}

func (s isa) sumSquares() {
	s.function("sumSquares", "func(x []float32, center float32) float32")
	x, center := base("x"), s.broadcast(argument("center"))
	s.reduce("x", 4, VADDPS, 0, func(w window) vector {
		v := w.load(x)
		VSUBPS(center, v, v)
		VMULPS(v, v, v)
		return v
	})
}

func (s isa) largest() {
	s.function("largest", "func(x []float32) float32")
	x := base("x")
	s.reduce("x", 4, VMAXPS, float32(math.Inf(-1)), func(w window) vector { return w.load(x) })
}

func (s isa) expSum() {
	s.function("expSum", "func(dst, x []float32, center, scale float32) float32")
	dst, x := base("dst"), base("x")
	center, scale := s.broadcast(argument("center")), s.broadcast(argument("scale"))
	VMULPS(s.splat(math.Log2E), scale, scale)
	exp2, _ := s.exp2()
	s.reduce("dst", 1, VADDPS, 0, func(w window) vector {
		t := w.load(x)
		VSUBPS(center, t, t)
		VMULPS(scale, t, t)
		power := exp2(t)
		w.store(power, dst)
		return power
	})
}

func (s isa) countAtLeast() {
	s.function("countAtLeast", "func(keys []float32, floor float32) float32")
	s.sumWhereAtLeast(func(window) vector { return s.splat(1) })
}

func (s isa) sumAtLeast() {
	s.function("sumAtLeast", "func(keys, values []float32, floor float32) float32")
	values := base("values")
	s.sumWhereAtLeast(func(w window) vector { return w.load(values) })
}

func (s isa) sumWhereAtLeast(values func(window) vector) {
	keys, floor := base("keys"), s.broadcast(argument("floor"))
	s.reduce("keys", 4, VADDPS, 0, func(w window) vector {
		v := values(w)
		s.keep(s.compare(w.load(keys), atLeast, floor), v)
		return v
	})
}

// round takes whole registers only, since AVX2 cannot mask 16-bit stores.
func (s isa) round() {
	s.function("round", "func(dst []uint16, src []float32)")
	dst, src, length, index := base("dst"), base("src"), Load(Param("dst").Len(), GP64()), GP64()
	nan, underHalf, one := s.broadcast(constantBits(0x7fc00000)), s.broadcast(constantBits(0x7fff)), s.broadcast(constantBits(1))
	XORQ(index, index)
	JMP(LabelRef("test"))
	Label("loop")
	v, odd := window{isa: s, index: index}.load(src), s.newVector()
	s.keepOr(s.compare(v, ordered, v), v, nan)
	VPSRLD(U8(16), v, odd)
	s.and(one, odd, odd)
	VPADDD(underHalf, v, v)
	VPADDD(odd, v, v)
	VPSRLD(U8(16), v, v)
	at := Mem{Base: dst, Index: index, Scale: 2}
	if s.is512() {
		VPMOVDW(v, at)
	} else {
		VEXTRACTI128(U8(1), v, odd.AsX())
		VPACKUSDW(odd.AsX(), v.AsX(), v.AsX())
		VMOVDQU(v.AsX(), at)
	}
	ADDQ(U8(s.lanes), index)
	Label("test")
	CMPQ(index, length)
	JLT(LabelRef("loop"))
}
