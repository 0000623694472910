package cpu

import "baton/internal/device/cpu/kernel"

// How a quantized product is cut. None of this changes a bit of the result.
const (
	maxQuantRows = kernel.MaxQuantRows
	// A task's outputs stay in the cache between being cleared and being summed.
	maxQuantPanels = 32
)

// quantMulJob has a task for each block of rows and panels. Consecutive tasks
// share their rows and read consecutive weights. Each thread quantizes the rows
// that it needs, which costs less than handing them from one to another.
type quantMulJob struct {
	kernels *kernel.Set
	product

	blockRows, blockPanels, panelBlocks int

	started int // counts products
	threads []quantThread
}

type quantThread struct {
	input        kernel.QuantInput
	product, row int // that input was made for
	// edge stands in for the columns of a last panel that dst holds only in part.
	edge [maxQuantRows * kernel.QuantPanelWidth]float32
}

// reserve makes room for the inputs of a matrix, so that no product allocates.
func (j *quantMulJob) reserve(m *matrix) {
	for _, s := range m.sections {
		for i := 0; i < len(j.threads) && s.quant != nil; i++ {
			j.kernels.Reserve(&j.threads[i].input, s.quant, maxQuantRows, m.in)
		}
	}
}

// start chooses the blocks of a product, and returns their number.
func (j *quantMulJob) start(p product) int {
	j.product = p
	j.started++
	rowBlocks := ceilDiv(p.x.rows, maxQuantRows)
	j.blockRows = ceilDiv(p.x.rows, rowBlocks)
	j.blockPanels = min(maxQuantPanels, ceilDiv(p.w.panels*rowBlocks, tasksPerThread*len(j.threads)))
	j.panelBlocks = ceilDiv(p.w.panels, j.blockPanels)
	return ceilDiv(p.x.rows, j.blockRows) * j.panelBlocks
}

func (j *quantMulJob) Do(thread, task int) {
	const width = kernel.QuantPanelWidth
	t := &j.threads[thread]
	row, from := task/j.panelBlocks*j.blockRows, task%j.panelBlocks*j.blockPanels*width
	rows, to := min(j.blockRows, j.x.rows-row), min(from+j.blockPanels*width, j.dst.cols)
	if t.product != j.started || t.row != row {
		t.product, t.row = j.started, row
		j.kernels.Quantize(&t.input, j.w.quant, j.x.values[row*j.x.stride:], rows, j.x.cols, j.x.stride)
	}
	dst := view{values: j.dst.values[row*j.dst.stride+from:], rows: rows, cols: to - from, stride: j.dst.stride}
	for i := 0; i < rows && !j.accumulate; i++ {
		clear(dst.row(i))
	}
	whole := dst.cols / width
	if whole > 0 {
		t.input.MultiplyAdd(dst.values, dst.stride, j.w.panelOf(from), whole)
	}
	if whole*width < dst.cols {
		t.multiplyEdge(&dst, whole*width, j.w.panelOf(to-1))
	}
	for i := 0; i < rows && j.bias != nil; i++ {
		j.kernels.Add(dst.row(i), j.bias[from:to])
	}
}

// multiplyEdge adds a panel's product to the columns of dst from the given one on.
func (t *quantThread) multiplyEdge(dst *view, column int, panel []byte) {
	const width = kernel.QuantPanelWidth
	edge := view{values: t.edge[:], rows: dst.rows, cols: width, stride: width}
	for i := range dst.rows {
		copy(edge.row(i), dst.row(i)[column:])
	}
	t.input.MultiplyAdd(edge.values, width, panel, 1)
	for i := range dst.rows {
		copy(dst.row(i)[column:], edge.row(i))
	}
}
