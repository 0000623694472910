package kernel

import (
	"unsafe"

	"baton/internal/device"
)

// The generator knows these limits too.
const (
	// vectorQuantRows is the most rows of a kernel without AMX.
	vectorQuantRows = 32
	// MaxQuantStreams is the most panels of one Multiply that are read side by side.
	MaxQuantStreams = 4
)

// MaxQuantRows is the most rows that a QuantInput of any set holds.
const MaxQuantRows = 4 * Band

// leastBandRows is where a whole band in the tile unit costs less than the rows in vectors.
const leastBandRows = 8

// QuantRows is the most rows that a QuantInput holds. AMX needs more of them to outweigh reading the weights.
func (s *Set) QuantRows() int {
	if s.multiplyPairs != nil {
		return MaxQuantRows
	}
	return vectorQuantRows
}

// inputGroup is 32 activations of one row, quantized for one type of weights.
type inputGroup struct {
	scale float32
	// The sums of all codes, of the first half and of the second, each times
	// (scale times the type's sumFactor). Q8_0 needs none of that: x86 keeps
	// there, as int32, the 128 times the codes that unsigned weights add.
	sum      float32
	halfSums [2]float32
	codes    [groupValues]int8 // from -127 to 127
}

const inputGroupBytes = int(unsafe.Sizeof(inputGroup{}))

// sumFactor makes an inputGroup's sums what the weights' offset or minimum adds.
func (q *Quant) sumFactor() float32 {
	if q.minimum {
		return 1
	}
	return float32(-q.offset)
}

// quantKernels serve one type of weights. Each must give the bits of its
// counterpart in quant_portable.go. Strides are in bytes.
type quantKernels struct {
	// quantize turns blocks of so many groups into inputGroups, stride apart.
	quantize func(dst *byte, stride int, x *float32, blocks, groups int, sumFactor float32)
	multiply quantKernel
	// multiplyBands is nil without AMX.
	multiplyBands boundBandKernel
}

// quantKernel adds to dst the product of x, which is group after group and in
// each row after row, and some panels.
type quantKernel func(dst *float32, dstStride int, x *byte, rows int, w *byte, blocks, panels, panelBytes int)

// boundBandKernel is a quantKernel for any number of panels, whose chains may start from zero.
type boundBandKernel func(dst *float32, dstStride int, x *byte, rows int, w *byte, blocks, panels, panelBytes int, accumulate bool)

// quantTable has no entry for the types that a set leaves to the reference.
type quantTable map[device.DType]*quantKernels

// QuantInput is a few rows of activations, quantized for one type of weights.
// Its zero value is ready for use.
type QuantInput struct {
	quant        *Quant
	kernels      *quantKernels // nil for the reference
	rows, inputs int
	bytes        []byte
}

// inBands says whether AMX will multiply the rows.
func (in *QuantInput) inBands() bool {
	return in.rows >= leastBandRows && in.kernels != nil && in.kernels.multiplyBands != nil
}

// Reserve shapes in for so many rows and inputs. Quantize then allocates
// nothing for this type and this size, or a smaller one.
func (s *Set) Reserve(in *QuantInput, q *Quant, rows, inputs int) {
	in.quant, in.kernels, in.rows, in.inputs = q, s.quant[q.Type], rows, inputs
	length := inputs / groupValues * rows * inputGroupBytes
	if in.inBands() { // the last band is read whole
		length += Band * inputGroupBytes
	}
	if length > cap(in.bytes) {
		in.bytes = make([]byte, length)
	}
	in.bytes = in.bytes[:length]
}

// Quantize fills in with rows of x, which are stride values apart. The values
// of a row that meet one block of weights share a scale; rows share nothing.
// If any of them is not finite, neither is any product of that row.
func (s *Set) Quantize(in *QuantInput, q *Quant, x []float32, rows, inputs, stride int) {
	blocks := inputs / q.Type.BlockValues()
	if rows < 1 || rows > s.QuantRows() || blocks < 1 || inputs%q.Type.BlockValues() != 0 || stride < 0 || len(x) < (rows-1)*stride+inputs {
		panic("kernel: rows do not fit their slice or their type")
	}
	s.Reserve(in, q, rows, inputs)
	for row := range rows {
		if in.kernels == nil {
			in.quantizePortable(row, x[row*stride:][:inputs])
		} else {
			in.kernels.quantize(&in.bytes[row*inputGroupBytes], rows*inputGroupBytes, &x[row*stride], blocks, q.groups(), q.sumFactor())
		}
	}
}

// Multiply sets dst, whose rows are stride values apart, to the product of the rows and
// whole panels, or adds that to it. The panels are panelBytes apart, and are read side by side
// if they are not neighbours. Each output is one chain in the order of the groups,
// so cutting a product along rows or panels changes no bit, and nor does the set.
func (in *QuantInput) Multiply(dst []float32, stride int, w []byte, panels, panelBytes int, accumulate bool) {
	blocks, streams := in.inputs/in.quant.Type.BlockValues(), panels
	if panelBytes == in.quant.PanelBytes(in.inputs) {
		streams = 1 // which keeps the chains in the L1 cache
	}
	if panels < 1 || streams > MaxQuantStreams || stride < 0 || len(dst) < (in.rows-1)*stride+panels*QuantPanelWidth ||
		panelBytes < 0 || len(w) < (panels-1)*panelBytes+in.quant.PanelBytes(in.inputs) {
		panic("kernel: a product does not fit its slices")
	}
	if in.inBands() {
		in.kernels.multiplyBands(&dst[0], 4*stride, &in.bytes[0], in.rows, &w[0], blocks, panels, panelBytes, accumulate)
		return
	}
	for row := 0; row < in.rows && !accumulate; row++ {
		clear(dst[row*stride:][:panels*QuantPanelWidth])
	}
	if in.kernels == nil {
		in.multiplyPortable(dst, stride, w, panels, panelBytes)
		return
	}
	for panel := 0; panel < panels; panel += streams {
		in.kernels.multiply(&dst[panel*QuantPanelWidth], 4*stride, &in.bytes[0], in.rows, &w[panel*panelBytes], blocks, streams, panelBytes)
	}
}
