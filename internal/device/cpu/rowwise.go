package cpu

import (
	"math"

	"baton/internal/device"
	"baton/internal/device/cpu/kernel"
)

// valuesPerRowTask makes a task worth a hand-off: a few microseconds.
const valuesPerRowTask = 8 << 10

// rowOperation is an operation that treats each row on its own, with the
// arguments of any of them. Closures would be allocated.
type rowOperation struct {
	do           func(j *rowJob, row int)
	dst, x       view
	weight, bias []float32
	epsilon      float32
	indexes      []int32 // token ids or positions
	table        *matrix
	rope         *rope
	headSize     int
	router       *router
	activation   device.Activation
}

type rowJob struct {
	kernels *kernel.Set
	rowOperation
	rowsPerTask int
}

func (d *Device) runRows(op rowOperation) {
	j := &d.rows
	j.rowOperation, j.rowsPerTask = op, ceilDiv(valuesPerRowTask, op.dst.cols)
	d.pool.Run(j, ceilDiv(op.dst.rows, j.rowsPerTask))
}

func (j *rowJob) Do(_, task int) {
	for row := task * j.rowsPerTask; row < min((task+1)*j.rowsPerTask, j.dst.rows); row++ {
		j.do(j, row)
	}
}

func sameShape(a, b device.Tensor) bool { return a.Rows == b.Rows && a.Cols == b.Cols }

// Embed implements device.Device.
func (d *Device) Embed(dst device.Tensor, table device.Matrix, ids []int32) {
	require(dst.Rows == len(ids) && dst.Cols == table.In, "Embed: shapes differ")
	for _, id := range ids {
		require(id >= 0 && int(id) < table.Out, "Embed: an id is outside the table")
	}
	d.runRows(rowOperation{do: embedRow, dst: d.view(dst), table: d.matrices[table.Handle-1], indexes: ids})
}

func embedRow(j *rowJob, row int) {
	s, column := j.table.find(int(j.indexes[row]))
	s.column(j.dst.row(row), j.kernels, column)
}

// Add implements device.Device.
func (d *Device) Add(dst, src device.Tensor) {
	require(sameShape(dst, src), "Add: shapes differ")
	d.runRows(rowOperation{do: addRow, dst: d.view(dst), x: d.view(src)})
}

func addRow(j *rowJob, row int) { j.kernels.Add(j.dst.row(row), j.x.row(row)) }

// Scale implements device.Device.
func (d *Device) Scale(x device.Tensor, factors []float32) {
	require(len(factors) == 1 || len(factors) == x.Rows, "Scale: shapes differ")
	d.runRows(rowOperation{do: scaleRow, dst: d.view(x), weight: factors})
}

func scaleRow(j *rowJob, row int) { scale(j.dst.row(row), j.weight[row%len(j.weight)]) }

func scale(x []float32, factor float32) {
	for i := range x {
		x[i] *= factor
	}
}

// RMSNorm implements device.Device.
func (d *Device) RMSNorm(dst, x device.Tensor, weight device.Vector, epsilon float32) {
	require(sameShape(dst, x) && weight.Len > 0 && x.Cols%weight.Len == 0, "RMSNorm: shapes differ")
	d.runRows(rowOperation{do: rmsNormRow, dst: d.view(dst), x: d.view(x), weight: d.vector(weight), epsilon: epsilon})
}

func rmsNormRow(j *rowJob, row int) {
	n := len(j.weight)
	for dst, x := j.dst.row(row), j.x.row(row); len(x) > 0; dst, x = dst[n:], x[n:] {
		j.normalize(dst[:n], x[:n], 0)
	}
}

// LayerNorm implements device.Device.
func (d *Device) LayerNorm(dst, x device.Tensor, weight, bias device.Vector, epsilon float32) {
	require(sameShape(dst, x) && weight.Len == x.Cols && bias.Len == x.Cols, "LayerNorm: shapes differ")
	d.runRows(rowOperation{
		do: layerNormRow, dst: d.view(dst), x: d.view(x),
		weight: d.vector(weight), bias: d.vector(bias), epsilon: epsilon,
	})
}

func layerNormRow(j *rowJob, row int) {
	dst, x := j.dst.row(row), j.x.row(row)
	j.normalize(dst, x, j.kernels.Sum(x)/float32(len(x)))
	j.kernels.Add(dst, j.bias)
}

func (j *rowJob) normalize(dst, x []float32, mean float32) {
	variance := j.kernels.SumSquares(x, mean) / float32(len(x))
	j.kernels.Normalize(dst, x, j.weight, mean, float32(1/math.Sqrt(float64(variance+j.epsilon))))
}

// Gate implements device.Device.
func (d *Device) Gate(gate, up device.Tensor, how device.Activation) {
	require(sameShape(gate, up), "Gate: shapes differ")
	d.runRows(rowOperation{do: gateRow, dst: d.view(gate), x: d.view(up), activation: how})
}

func gateRow(j *rowJob, row int) {
	gate, up, how := j.dst.row(row), j.x.row(row), j.activation
	if how.GELU {
		j.kernels.GELU(gate)
		j.kernels.Normalize(gate, gate, up, 0, 1) // a plain product
		return
	}
	if how.Limit > 0 { // g * sigmoid(s*g) is silu(s*g) / s
		inverse := 1 / how.Slope
		for i := range gate {
			gate[i] = min(gate[i], how.Limit) * how.Slope
			up[i] = (max(min(up[i], how.Limit), -how.Limit) + 1) * inverse
		}
	}
	j.kernels.SwiGLU(gate, gate, up)
}

// GELU implements device.Device.
func (d *Device) GELU(x device.Tensor) { d.runRows(rowOperation{do: geluRow, dst: d.view(x)}) }

func geluRow(j *rowJob, row int) { j.kernels.GELU(j.dst.row(row)) }

// roundRow turns a row into BF16 pairs. An odd row ends with a zero.
func roundRow(j *rowJob, row int) {
	pairs := kernel.View[uint16](j.dst.row(row))
	pairs[len(pairs)-1] = 0
	j.kernels.Round(pairs[:j.x.cols], j.x.row(row))
}
