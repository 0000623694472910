package cpu

import (
	"errors"
	"slices"

	"baton/internal/device"
)

// stack is the matrices of a device.Stack, and for each a bias or the zero Vector.
type stack struct {
	weights []device.Matrix
	biases  []device.Vector
}

// NewStack implements device.Device.
func (d *Device) NewStack(matrices []device.Matrix, biases []device.Vector) (device.Stack, error) {
	if len(matrices) == 0 || len(biases) > 0 && len(biases) != len(matrices) {
		return device.Stack{}, errors.New("stack matrices: there are none, or only some have a bias")
	}
	s := stack{slices.Clone(matrices), make([]device.Vector, len(matrices))}
	copy(s.biases, biases)
	in, out, sections := matrices[0].In, matrices[0].Out, 0
	for _, w := range matrices {
		if w.In != in || w.Out != out {
			return device.Stack{}, errors.New("stack matrices: their shapes differ")
		}
		sections += len(d.matrices[w.Handle-1].sections)
	}
	d.matMul.products = slices.Grow(d.matMul.products, sections) // so that queueing allocates nothing
	d.stacks = append(d.stacks, s)
	return device.Stack{Handle: device.Handle(len(d.stacks)), Len: len(matrices), In: in, Out: out}, nil
}

// MatMulHeads implements device.Device.
func (d *Device) MatMulHeads(dst, x device.Tensor, w device.Stack) {
	rest := x.Cols/w.Len - w.In
	require(dst.Rows == x.Rows && rest >= 0 && x.Cols == w.Len*(w.In+rest) && dst.Cols == w.Len*(w.Out+rest), "MatMulHeads: shapes differ")
	s := &d.stacks[w.Handle-1]
	for head, weight := range s.weights {
		from, to := head*(w.In+rest), head*(w.Out+rest)
		d.queueProduct(dst.ColRange(to, to+w.Out), x.ColRange(from, from+w.In), weight, s.biases[head], false)
	}
	d.runProducts()
	if rest > 0 {
		d.runRows(rowOperation{do: copyRestsRow, dst: d.view(dst), x: d.view(x), headSize: w.Out + rest, table: d.matrices[s.weights[0].Handle-1]})
	}
}

// copyRestsRow copies what each head has beyond the inputs of a matrix like j.table.
func copyRestsRow(j *rowJob, row int) {
	for dst, x := j.dst.row(row), j.x.row(row); len(dst) > 0; dst = dst[j.headSize:] {
		x = x[j.table.in:]
		x = x[copy(dst[j.table.out:j.headSize], x):]
	}
}

// MatMulExperts implements device.Device.
func (d *Device) MatMulExperts(dst, x device.Tensor, w device.Stack, handle device.Router, first int) {
	starts := d.routers[handle.Handle-1].starts
	require(dst.Rows == x.Rows && x.Rows == starts[len(starts)-1] && x.Cols == w.In && dst.Cols == w.Out, "MatMulExperts: shapes differ")
	s := &d.stacks[w.Handle-1]
	for i, weight := range s.weights {
		if from, to := starts[first+i], starts[first+i+1]; from < to {
			d.queueProduct(dst.RowRange(from, to), x.RowRange(from, to), weight, s.biases[i], false)
		}
	}
	d.runProducts()
}
