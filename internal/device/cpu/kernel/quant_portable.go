package kernel

import (
	"math"
	"unsafe"
)

// leastMagnitude stands in for the largest of activations that are all smaller,
// so that its inverse is finite. The generator knows it too.
const leastMagnitude = 0x1p-100

func (in *QuantInput) group(group, row int) *inputGroup {
	return (*inputGroup)(unsafe.Pointer(&in.bytes[(group*in.rows+row)*inputGroupBytes]))
}

func (in *QuantInput) quantizePortable(row int, x []float32) {
	span := in.quant.Type.BlockValues()
	for from := 0; from < len(x); from += span {
		// Comparing bits puts NaN above every number.
		bits := math.Float32bits(leastMagnitude)
		for _, v := range x[from : from+span] {
			bits = max(bits, math.Float32bits(v)&^(1<<31))
		}
		largest := math.Float32frombits(bits)
		for at := from; at < from+span; at += groupValues {
			in.group(at/groupValues, row).set(x[at:at+groupValues], largest, in.quant.sumFactor())
		}
	}
}

func (g *inputGroup) set(x []float32, largest, sumFactor float32) {
	var sums [2]int32
	inverse := 127 / largest
	for i, v := range x {
		g.codes[i] = int8(math.RoundToEven(float64(float32(v * inverse))))
		sums[2*i/groupValues] += int32(g.codes[i])
	}
	g.scale = largest / 127
	unit := float32(g.scale * sumFactor)
	g.sum, g.halfSums = float32(sums[0]+sums[1])*unit, [2]float32{float32(sums[0]) * unit, float32(sums[1]) * unit}
}

func (in *QuantInput) multiplyPortable(dst []float32, stride int, w []byte, panels int) {
	var weights weightGroup
	q := in.quant
	for column := range panels * QuantPanelWidth {
		panel := w[column/QuantPanelWidth*q.PanelBytes(in.inputs):]
		for group := range in.inputs / groupValues {
			q.unpack(&weights, panel, column%QuantPanelWidth, group)
			for row := range in.rows {
				dst[row*stride+column] = q.extend(dst[row*stride+column], &weights, in.group(group, row))
			}
		}
	}
}

// extend adds one group's product to a chain. The sums of codes are exact.
func (q *Quant) extend(total float32, w *weightGroup, x *inputGroup) float32 {
	var first, second int32
	for i := range groupValues / 2 {
		first += int32(w.codes[i]) * int32(x.codes[i])
		second += int32(w.codes[groupValues/2+i]) * int32(x.codes[groupValues/2+i])
	}
	switch whole := float32(first + second); {
	case q.halves:
		total = fma(fma(float32(first), x.scale, x.halfSums[0]), w.scales[0], total)
		return fma(fma(float32(second), x.scale, x.halfSums[1]), w.scales[1], total)
	case q.minimum:
		return fma(x.sum, w.minimum, fma(whole*x.scale, w.scales[0], total))
	case q.offset != 0:
		return fma(fma(whole, x.scale, x.sum), w.scales[0], total)
	default:
		return fma(whole*x.scale, w.scales[0], total)
	}
}

// fma is a*b+c, rounded once. The product is exact in float64. A sum that is
// not is moved to its odd neighbour, which rounds to float32 as the true sum does.
func fma(a, b, c float32) float32 {
	product, addend := float64(a)*float64(b), float64(c)
	sum := product + addend
	part := sum - product
	lost, bits := (product-(sum-part))+(addend-part), math.Float64bits(sum)
	if bits&1 == 0 && math.Abs(lost) > 0 {
		if (lost > 0) == (sum > 0) {
			bits++
		} else {
			bits--
		}
	}
	return float32(math.Float64frombits(bits))
}
