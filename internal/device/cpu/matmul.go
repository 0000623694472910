package cpu

import (
	"baton/internal/device"
	"baton/internal/device/cpu/kernel"
)

// How a product is cut. None of this changes a bit of the result.
const (
	maxBlockSteps = 1024 // keeps a tile's inputs in the L1 cache
	maxBlockRows  = 48   // a multiple of every set's TileRows
	// A block of weights stays in the L2 cache while the next is prefetched. With
	// few rows it is smaller, because nothing prefetches a thread's first block.
	blockBytes        = 128 << 10
	fewRowsBlockBytes = 64 << 10
	// A single row reads each weight once, and is fastest fetching just ahead.
	singleRowLeadBytes = 1024
	tasksPerThread     = 8 // at least, if the product is large enough
)

// product is dst = x·w + bias for one section of a matrix, or dst += that.
type product struct {
	dst, x     view
	w          *section
	bias       []float32
	accumulate bool
}

// matMulJob has a task for each block of rows and panels. Consecutive tasks
// share their weights or read consecutive ones.
type matMulJob struct {
	kernels *kernel.Set
	product

	blockRows, blockPanels, blockSteps int
	rowBlocks                          int

	rounded []float32  // x as BF16 pairs
	edges   []edgeTile // by thread
}

// edgeTile stands in for the columns of a last panel that dst holds only in part.
type edgeTile [maxBlockRows * kernel.MaxPanelWidth]float32

// MatMul implements device.Device.
func (d *Device) MatMul(dst, x device.Tensor, w device.Matrix, bias device.Vector) {
	d.multiply(dst, x, w, bias, false)
}

// MatMulAdd implements device.Device.
func (d *Device) MatMulAdd(dst, x device.Tensor, w device.Matrix, bias device.Vector) {
	d.multiply(dst, x, w, bias, true)
}

func (d *Device) multiply(dst, x device.Tensor, w device.Matrix, bias device.Vector, accumulate bool) {
	require(dst.Rows == x.Rows && x.Cols == w.In && dst.Cols == w.Out, "MatMul: shapes differ")
	require(bias.Handle == 0 || bias.Len == w.Out, "MatMul: the bias has the wrong length")
	if x.Rows == 0 {
		return
	}
	d.pool.PinCaller()
	for _, s := range d.matrices[w.Handle-1].sections {
		p := product{dst: d.view(dst.ColRange(s.first, s.first+s.columns)), x: d.view(x), w: s, accumulate: accumulate}
		if bias.Handle != 0 {
			p.bias = d.vector(bias)[s.first:]
		}
		if s.quant != nil {
			d.pool.Run(&d.quantMul, d.quantMul.start(p))
		} else {
			d.multiplyFloats(p)
		}
	}
}

func (d *Device) multiplyFloats(p product) {
	j := &d.matMul
	j.product = p
	if j.w.format == kernel.BF16Pairs {
		stride := paddedStride(j.w.steps)
		j.rounded = resize(j.rounded, p.x.rows*stride)
		pairs := view{values: j.rounded, rows: p.x.rows, cols: j.w.steps, stride: stride}
		d.runRows(rowOperation{do: roundRow, dst: pairs, x: j.x})
		j.x = pairs
	}
	d.pool.Run(j, j.cut(d.pool.Threads()))
}

// cut chooses the blocks, and returns their number.
func (j *matMulJob) cut(threads int) int {
	j.rowBlocks = ceilDiv(j.x.rows, maxBlockRows)
	j.blockRows = roundUp(ceilDiv(j.x.rows, j.rowBlocks), j.kernels.TileRows)
	j.rowBlocks = ceilDiv(j.x.rows, j.blockRows)
	j.blockSteps = ceilDiv(j.w.steps, ceilDiv(j.w.steps, maxBlockSteps))
	bytes := blockBytes
	if j.rowBlocks == 1 {
		bytes = fewRowsBlockBytes
	}
	panels := min(bytes/(j.blockSteps*j.w.stepBytes), j.w.panels*j.rowBlocks/(tasksPerThread*threads))
	atOnce := j.kernels.PanelsAtOnce(j.x.rows)
	j.blockPanels = max(1, panels/atOnce) * atOnce
	return j.rowBlocks * ceilDiv(j.w.panels, j.blockPanels)
}

func (j *matMulJob) Do(thread, task int) {
	width := j.kernels.PanelWidth
	row, panel := task%j.rowBlocks*j.blockRows, task/j.rowBlocks*j.blockPanels
	rows := min(j.blockRows, j.x.rows-row)
	from, to := panel*width, min((panel+j.blockPanels)*width, j.dst.cols)
	whole := (to - from) / width
	dst := view{values: j.dst.values[row*j.dst.stride+from:], rows: rows, cols: to - from, stride: j.dst.stride}
	if whole > 0 {
		j.multiplyPanels(&dst, row, panel, whole)
	}
	if whole*width < dst.cols {
		edge := view{values: j.edges[thread][:rows*width], rows: rows, cols: width, stride: width}
		clear(edge.values)
		for i := range rows {
			copy(edge.row(i), dst.row(i)[whole*width:])
		}
		j.multiplyPanels(&edge, row, panel+whole, 1)
		for i := range rows {
			copy(dst.row(i)[whole*width:], edge.row(i))
		}
	}
	if j.bias != nil {
		for i := range rows {
			j.kernels.Add(dst.row(i), j.bias[from:to])
		}
	}
}

// multiplyPanels fills dst from the rows of x and the panels that start as given.
func (j *matMulJob) multiplyPanels(dst *view, row, panel, panels int) {
	w := j.w
	p := kernel.Product{
		Rows: dst.rows, Panels: panels, Dst: dst.values, DstStride: dst.stride, XStride: j.x.stride,
		Format: w.format, StepBytes: w.stepBytes, PanelBytes: w.panelBytes, NextPanelBytes: w.panelBytes,
	}
	for step := 0; step < w.steps; step += j.blockSteps {
		at := panel*w.panelBytes + step*w.stepBytes
		p.Steps = min(j.blockSteps, w.steps-step)
		p.X, p.W = j.x.values[row*j.x.stride+step:], w.bytes[at:]
		p.Accumulate = j.accumulate || step > 0
		next := at + p.Steps*w.stepBytes
		switch {
		case j.x.rows == 1:
			next = at + singleRowLeadBytes
		case step+p.Steps == w.steps:
			next = (panel + panels) * w.panelBytes
		}
		p.Next = w.bytes[min(next, len(w.bytes)-1):]
		j.kernels.Multiply(&p)
	}
}
