package main

import "math"

// cheapUnroll is for kernels whose loop would otherwise cost as much as their work.
const cheapUnroll = 4

var sumOf = reduction{0, func(f *function, v, total vector) { f.op("VFADD", v, total, total) }}

// largestOf compares, because FMAXNM lets a signalling NaN through.
var largestOf = reduction{float32(math.Inf(-1)), func(f *function, v, total vector) {
	f.scope(func() {
		greater := f.vector()
		f.op("VFCMGT", total, v, greater)
		f.bitwise("VBIT", greater, v, total)
	})
}}

// vectorKernels writes the counterparts of the functions in portable.go.
func (o *output) vectorKernels() {
	o.function("addNEON", "func(dst, src []float32)", add)
	o.function("blendNEON", "func(dst, src []float32, dstScale, srcScale float32)", blend)
	o.function("normalizeNEON", "func(dst, x, weight []float32, center, scale float32)", normalize)
	o.function("swiGLUNEON", "func(dst, gate, up []float32)", swiGLU)
	o.function("geluNEON", "func(x []float32)", gelu)
	o.function("rotateNEON", "func(low, high, cos, sin []float32)", rotate)
	o.function("sumNEON", "func(x []float32) float32", plainReduction(sumOf))
	o.function("sumSquaresNEON", "func(x []float32, center float32) float32", sumSquares)
	o.function("largestNEON", "func(x []float32) float32", plainReduction(largestOf))
	o.function("expSumNEON", "func(dst, x []float32, center, scale float32) float32", expSum)
	o.function("countAtLeastNEON", "func(keys []float32, floor float32) float32", countAtLeast)
	o.function("sumAtLeastNEON", "func(keys, values []float32, floor float32) float32", sumAtLeast)
	o.function("roundNEON", "func(dst []uint16, src []float32)", round)
}

func add(f *function) {
	p := f.slices("dst", "src")
	f.sweep("dst", p, cheapUnroll, func(w window) {
		v := w.load(p[0])
		f.op("VFADD", w.load(p[1]), v, v)
		w.store(v, p[0])
	})
}

func blend(f *function) {
	p, dstScale, srcScale := f.slices("dst", "src"), f.broadcast("dstScale"), f.broadcast("srcScale")
	f.sweep("dst", p, cheapUnroll, func(w window) {
		v := w.load(p[0])
		f.op("VFMUL", dstScale, v, v)
		f.op("VFMLA", srcScale, w.load(p[1]), v)
		w.store(v, p[0])
	})
}

func normalize(f *function) {
	p, center, scale := f.slices("dst", "x", "weight"), f.broadcast("center"), f.broadcast("scale")
	f.sweep("dst", p, cheapUnroll, func(w window) {
		v := w.load(p[1])
		f.op("VFSUB", center, v, v)
		f.op("VFMUL", scale, v, v)
		f.op("VFMUL", w.load(p[2]), v, v)
		w.store(v, p[0])
	})
}

// exp2 computes 2^t for t up to 128, and destroys t. As in kernel.Exp, NaN and
// very low values give 0.
func (f *function) exp2(t vector) vector {
	const expFloor = -64
	integerize := f.splat(0x1.8p23) // adding it leaves the nearest integer in the low bits
	inRange, shifted, whole := f.vector(), f.vector(), f.vector()
	f.op("VFCMGE", f.splat(expFloor*math.Log2E), t, inRange)
	f.op("VFADD", integerize, t, shifted)
	f.op("VFSUB", integerize, shifted, whole)
	f.op("VFSUB", whole, t, t)
	// The same minimax polynomial as on x86.
	power := f.splat(0.0013264727)
	for _, c := range []float32{0.009671513, 0.055507336, 0.24022242, 0.693147, 1} {
		next := f.copyOf(f.splat(c))
		f.op("VFMLA", power, t, next)
		power = next
	}
	f.op("VSHL", 23, shifted, shifted)
	f.op("VADD", shifted, power, power)
	f.bitwise("VAND", inRange, power, power)
	return power
}

// gate computes x /= 1 + 2^t, and destroys t.
func (f *function) gate(x, t vector) {
	f.op("VFMIN", f.splat(128), t, t) // 2^128 comes out as infinity
	divisor := f.exp2(t)
	f.op("VFADD", f.splat(1), divisor, divisor)
	f.op("VFDIV", divisor, x, x)
}

func swiGLU(f *function) {
	p := f.slices("dst", "gate", "up")
	f.sweep("dst", p, 1, func(w window) {
		x, t := w.load(p[1]), f.vector()
		f.op("VFMUL", f.splat(-math.Log2E), x, t)
		f.gate(x, t)
		f.op("VFMUL", w.load(p[2]), x, x)
		w.store(x, p[0])
	})
}

func gelu(f *function) {
	const linear = -math.Log2E * 2 * math.Sqrt2 / math.SqrtPi
	p := f.slices("x")
	f.sweep("x", p, 1, func(w window) {
		x, square, t := w.load(p[0]), f.vector(), f.copyOf(f.splat(linear))
		f.op("VFMUL", x, x, square)
		f.op("VFMLA", f.splat(0.044715*linear), square, t)
		f.op("VFMUL", x, t, t)
		f.gate(x, t)
		w.store(x, p[0])
	})
}

func rotate(f *function) {
	p := f.slices("low", "high", "cos", "sin")
	f.sweep("low", p, 1, func(w window) {
		a, b, cos, sin := w.load(p[0]), w.load(p[1]), w.load(p[2]), w.load(p[3])
		low, high := f.vector(), f.vector()
		f.op("VFMUL", cos, a, low)
		f.op("VFMLS", sin, b, low)
		f.op("VFMUL", cos, b, high)
		f.op("VFMLA", sin, a, high)
		w.store(low, p[0])
		w.store(high, p[1])
	})
}

func plainReduction(r reduction) func(f *function) {
	return func(f *function) {
		p := f.slices("x")
		f.reduce("x", p, cheapUnroll, r, func(w window) vector { return w.load(p[0]) })
	}
}

func sumSquares(f *function) {
	p, center := f.slices("x"), f.broadcast("center")
	f.reduce("x", p, cheapUnroll, sumOf, func(w window) vector {
		v := w.load(p[0])
		f.op("VFSUB", center, v, v)
		f.op("VFMUL", v, v, v)
		return v
	})
}

func expSum(f *function) {
	p, center, scale := f.slices("dst", "x"), f.broadcast("center"), f.broadcast("scale")
	f.op("VFMUL", f.splat(math.Log2E), scale, scale)
	f.reduce("dst", p, 1, sumOf, func(w window) vector {
		t := w.load(p[1])
		f.op("VFSUB", center, t, t)
		f.op("VFMUL", scale, t, t)
		power := f.exp2(t)
		w.store(power, p[0])
		return power
	})
}

func countAtLeast(f *function) {
	f.sumWhereAtLeast(f.slices("keys"), func(window) vector { return f.splat(1) })
}

func sumAtLeast(f *function) {
	p := f.slices("keys", "values")
	f.sumWhereAtLeast(p, func(w window) vector { return w.load(p[1]) })
}

// sumWhereAtLeast finds the keys at the first pointer.
func (f *function) sumWhereAtLeast(p []register, values func(window) vector) {
	floor := f.broadcast("floor")
	f.reduce("keys", p, cheapUnroll, sumOf, func(w window) vector {
		v := w.load(p[0])
		f.op("VFCMGE", floor, v, v)
		f.bitwise("VAND", values(w), v, v)
		return v
	})
}

// round takes whole panels only.
func round(f *function) {
	p, left, v := f.slices("dst", "src"), f.parameter("dst_len"), f.vectors(2)
	f.op("CBZ", left, "done")
	f.label("loop")
	f.op("FLDPQ.P", p[1].at(2*vectorBytes), pair(v[0], v[1]))
	for _, half := range v {
		f.roundHighHalves(half)
	}
	f.op("VUZP2", v[1].as("H8"), v[0].as("H8"), v[0].as("H8"))
	f.op("FMOVQ.P", v[0].float(), p[0].at(vectorBytes))
	f.op("SUB", 8, left)
	f.op("CBNZ", left, "loop")
	f.label("done")
}

// roundHighHalves leaves kernel.ToBF16 of each lane in its high half.
func (f *function) roundHighHalves(v vector) {
	f.scope(func() {
		mask := f.vector()
		f.op("VFCMEQ", v, v, mask)
		f.bitwise("VBIF", mask, f.bits(0x7fc00000), v)
		f.op("VCMTST", f.bits(1<<16), v, mask) // -1 where the result would be odd
		f.op("VADD", f.bits(0x7fff), v, v)
		f.op("VSUB", mask, v, v)
	})
}
