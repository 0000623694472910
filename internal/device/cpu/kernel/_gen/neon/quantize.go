package main

import "math"

// These mirror kernel's.
const leastMagnitude, topShare = 0x1p-100, 126.5

// quantize follows kernel.QuantInput.quantizePortable, but for Q8_0's sums, which SDOT does not need.
func quantize(f *function, top float32, measure func(x register) []vector) {
	dst, stride, x, ahead := f.parameter("dst"), f.parameter("stride"), f.parameter("x"), f.parameter("x")
	largest, inverse, scale, unit := f.vector(), f.vector(), f.vector(), f.vector()
	f.repeat("block", f.argument("blocks"), func() {
		f.bitwise("VMOV", f.splat(leastMagnitude), largest)
		f.repeat("measure", f.argument("groups"), func() { f.raiseToMagnitudes(largest, measure(ahead)) })
		f.fold(reduction{combine: func(f *function, v, total vector) { f.op("VUMAX", v, total, total) }}, largest)
		f.op("VFDIV", largest, f.splat(top), inverse)
		f.op("VFDIV", f.splat(top), largest, scale)
		f.op("VFMUL", f.broadcast("sumFactor"), scale, unit)
		f.repeat("group", f.argument("groups"), func() {
			codes := f.loadGroup(x)
			for _, v := range codes {
				f.op("VFMUL", inverse, v, v)
				f.roundToInteger(v)
			}
			head := f.sumsOfHalves(codes)
			f.op("VSCVTF", head, head)
			f.op("VFMUL", unit, head, head)
			f.op("VMOV", scale.lane(0), head.lane(scaleLane))
			f.op("FMOVQ", head.float(), dst.at(0))
			f.op("FSTPQ", pair(f.lowBytes(codes[:4]), f.lowBytes(codes[4:])), dst.at(vectorBytes))
			f.op("ADD", stride, dst)
		})
	})
}

// loadGroup reads 32 values, and moves on.
func (f *function) loadGroup(x register) []vector {
	v := f.vectors(groupQuads)
	for i := 0; i < len(v); i += 2 {
		f.op("FLDPQ.P", x.at(2*vectorBytes), pair(v[i], v[i+1]))
	}
	return v
}

// shares measures a group as kernel.largestShare does, and moves on.
func (f *function) shares(x register) (all []vector) {
	v, negative := f.loadGroup(x), f.vector()
	for i, values := range v {
		f.op("VFMIN", f.bits(0), values, negative)
		f.op("VFMAX", f.bits(0), values, values)
		f.op("VFADDP", negative, values, values)
		if i%2 == 1 {
			f.op("VFADD", v[i-1], values, values)
			all = append(all, values)
		}
	}
	return all
}

// raiseToMagnitudes compares bits, which puts NaN above every number. It destroys values.
func (f *function) raiseToMagnitudes(largest vector, values []vector) {
	for _, v := range values {
		f.bitwise("VAND", f.bits(math.MaxInt32), v, v)
		f.op("VUMAX", v, largest, largest)
	}
}

// sumsOfHalves returns the lanes: all, all, the first half, the second.
func (f *function) sumsOfHalves(codes []vector) vector {
	sums := f.vectors(2)
	for half, sum := range sums {
		f.op("VADD", codes[4*half], codes[4*half+1], sum)
		f.op("VADD", codes[4*half+2], sum, sum)
		f.op("VADD", codes[4*half+3], sum, sum)
	}
	halves, all := sums[0], sums[1]
	f.op("VADDP", sums[1], sums[0], halves)
	f.op("VADDP", halves, halves, halves)
	f.op("VADDP", halves, halves, all)
	f.turn(2, all, halves, all)
	return all
}

// lowBytes narrows the lanes of four vectors into one, and destroys them.
func (f *function) lowBytes(v []vector) vector {
	f.op("VUZP1", v[1].as("H8"), v[0].as("H8"), v[0].as("H8"))
	f.op("VUZP1", v[3].as("H8"), v[2].as("H8"), v[2].as("H8"))
	f.bitwise("VUZP1", v[2], v[0], v[0])
	return v[0]
}
