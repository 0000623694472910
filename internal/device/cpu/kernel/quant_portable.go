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

// topShare is the code that the largest share becomes. Rounding its four values adds at most 2.
const topShare = 126.5

// largestShare takes the place of the largest magnitude for Q8_0. A share is the
// sum of the positive values, or of the negative ones, among inputs 0, 1, 4 and 5
// of eight, or among the other four. While its codes add up to 128 at most, those
// four times any unsigned bytes fit 16 bits, which halves the work of AVX2.
func largestShare(x []float32) (bits uint32) {
	for ; len(x) > 0; x = x[8:] {
		for _, v := range [][]float32{x, x[2:]} {
			positive := (max(v[0], 0) + max(v[1], 0)) + (max(v[4], 0) + max(v[5], 0))
			negative := (min(v[0], 0) + min(v[1], 0)) + (min(v[4], 0) + min(v[5], 0))
			bits = max(bits, magnitudeBits(positive), magnitudeBits(negative))
		}
	}
	return bits
}

func largestMagnitude(x []float32) (bits uint32) {
	for _, v := range x {
		bits = max(bits, magnitudeBits(v))
	}
	return bits
}

// magnitudeBits are in the order of magnitudes, with NaN above every number.
func magnitudeBits(x float32) uint32 { return math.Float32bits(x) &^ (1 << 31) }

func (in *QuantInput) quantizePortable(row int, x []float32) {
	span, top, measure := in.quant.Type.BlockValues(), float32(127), largestMagnitude
	if in.quant.bits == 8 {
		top, measure = topShare, largestShare
	}
	for from := 0; from < len(x); from += span {
		largest := math.Float32frombits(max(measure(x[from:from+span]), math.Float32bits(leastMagnitude)))
		for at := from; at < from+span; at += groupValues {
			in.group(at/groupValues, row).set(x[at:at+groupValues], largest, top, in.quant.sumFactor())
		}
	}
}

func (g *inputGroup) set(x []float32, largest, top, sumFactor float32) {
	var sums [2]int32
	inverse := top / largest
	for i, v := range x {
		g.codes[i] = int8(math.RoundToEven(float64(float32(v * inverse))))
		sums[2*i/groupValues] += int32(g.codes[i])
	}
	g.scale = largest / top
	unit := float32(g.scale * sumFactor)
	g.sum, g.halfSums = float32(sums[0]+sums[1])*unit, [2]float32{float32(sums[0]) * unit, float32(sums[1]) * unit}
}

func (in *QuantInput) multiplyPortable(dst []float32, stride int, w []byte, panels, panelBytes int) {
	var weights weightGroup
	q := in.quant
	for column := range panels * QuantPanelWidth {
		panel := w[column/QuantPanelWidth*panelBytes:]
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
