package cpu

import (
	"sort"
	"unsafe"

	"baton/internal/device"
	"baton/internal/device/cpu/kernel"
)

// tasksPerThread is the least, if the products are large enough.
const tasksPerThread = 8

// product is dst = x·w + bias for one section of a matrix, or dst += that.
// It has a task for each block of rows and panels, unless it is cut into streams.
type product struct {
	dst, x     view
	w          *section
	bias       []float32
	accumulate bool

	blockRows, blockPanels, blockSteps int
	rowBlocks, panelBlocks             int
	streamPanels, regionPanels         int // 0 unless it is cut into streams
	firstTask, tasks                   int
	serial                             int // tells it from all earlier products
}

// matMulJob runs the queued products side by side.
type matMulJob struct {
	kernels  *kernel.Set
	products []product
	serial   int
	last     *section  // of the latest product, if it was cut into streams
	rounded  []float32 // inputs as BF16 pairs
	threads  []multiplier
}

// multiplier is what one thread needs for its tasks.
type multiplier struct {
	kernels *kernel.Set
	// edge stands in for the columns of a last panel that dst holds only in part.
	edge    []float32
	decoded []byte // a block of coded weights

	input                 kernel.QuantInput
	inputSerial, inputRow int // that input was made for
}

func newMatMulJob(kernels *kernel.Set, threads int) matMulJob {
	j := matMulJob{kernels: kernels, threads: make([]multiplier, threads)}
	for i := range j.threads {
		j.threads[i] = multiplier{kernels: kernels, edge: make([]float32, bandedBlockRows*kernel.MaxPanelWidth), decoded: alignedBytes(blockBytes)}
	}
	return j
}

func alignedBytes(size int) []byte {
	bytes := make([]byte, size+cacheLine)
	return bytes[-uintptr(unsafe.Pointer(&bytes[0]))%cacheLine:][:size]
}

// reserve makes room for the products of a matrix, so that none allocates.
func (j *matMulJob) reserve(m *matrix) {
	j.products = resize(j.products, len(m.sections))[:0]
	for _, s := range m.sections {
		for i := 0; i < len(j.threads) && s.quant != nil; i++ {
			j.kernels.Reserve(&j.threads[i].input, s.quant, j.kernels.QuantRows(), m.in)
		}
	}
}

// MatMul implements device.Device.
func (d *Device) MatMul(dst, x device.Tensor, w device.Matrix, bias device.Vector) {
	d.queueProduct(dst, x, w, bias, false)
	d.runProducts()
}

// MatMulAdd implements device.Device.
func (d *Device) MatMulAdd(dst, x device.Tensor, w device.Matrix, bias device.Vector) {
	d.queueProduct(dst, x, w, bias, true)
	d.runProducts()
}

// queueProduct notes dst = x·w + bias, or dst += that, for runProducts. No dst
// in the queue may overlap another, or any x.
func (d *Device) queueProduct(dst, x device.Tensor, w device.Matrix, bias device.Vector, accumulate bool) {
	require(dst.Rows == x.Rows && x.Cols == w.In && dst.Cols == w.Out, "MatMul: shapes differ")
	require(bias.Handle == 0 || bias.Len == w.Out, "MatMul: the bias has the wrong length")
	if x.Rows == 0 {
		return
	}
	j := &d.matMul
	for _, s := range d.matrices[w.Handle-1].sections {
		j.serial++
		p := product{dst: d.view(dst.ColRange(s.first, s.first+s.columns)), x: d.view(x), w: s, accumulate: accumulate, serial: j.serial}
		if bias.Handle != 0 {
			p.bias = d.vector(bias)[s.first:]
		}
		j.products = append(j.products, p)
	}
}

// runProducts empties the queue with one hand-off to the threads.
func (d *Device) runProducts() {
	j := &d.matMul
	if len(j.products) == 0 {
		return
	}
	d.pool.PinCaller()
	d.roundInputs()
	tasks := 0
	for i := range j.products {
		p := &j.products[i]
		p.cut(j.kernels, len(j.threads), len(j.products))
		p.firstTask, tasks = tasks, tasks+p.tasks
	}
	d.pool.ReadAhead(j.foresee())
	d.pool.Run(j, tasks)
	j.products = j.products[:0]
}

// cut chooses the tasks of one of several products.
func (p *product) cut(kernels *kernel.Set, threads, products int) {
	p.blockSteps = evenPart(p.w.steps, maxBlockSteps)
	if p.w.coding != nil {
		kernels, p.blockSteps = kernels.Coder(), min(p.w.steps, kernel.CodedSteps)
	}
	if kernels.InBands(p.w.format) {
		p.blockSteps = roundUp(p.blockSteps, kernel.Band)
	}
	if p.cutStreams(kernels, ceilDiv(threads, products)) {
		return
	}
	switch tasks := ceilDiv(tasksPerThread*threads, products); {
	case p.w.quant != nil:
		p.cutQuant(kernels, tasks)
	case kernels.InBands(p.w.format):
		p.cutBands(ceilDiv(tasks, 2))
	default:
		p.cutFloats(kernels, tasks)
	}
	p.rowBlocks, p.panelBlocks = ceilDiv(p.x.rows, p.blockRows), ceilDiv(p.w.panels, p.blockPanels)
	p.tasks = p.rowBlocks * p.panelBlocks
}

func (j *matMulJob) Do(thread, task int) {
	p := &j.products[sort.Search(len(j.products)-1, func(i int) bool { return j.products[i+1].firstTask > task })]
	switch m, task := &j.threads[thread], task-p.firstTask; {
	case p.streamPanels > 0:
		m.multiplyStreams(p, task)
	case p.w.quant != nil:
		// Consecutive tasks share their rows, which each thread quantizes for itself.
		m.multiplyBlock(p, task/p.panelBlocks*p.blockRows, task%p.panelBlocks*p.blockPanels)
	default:
		// Consecutive tasks share their weights or read consecutive ones.
		m.multiplyBlock(p, task%p.rowBlocks*p.blockRows, task/p.rowBlocks*p.blockPanels)
	}
}

// multiplyBlock computes the block that starts at the given row and panel.
func (m *multiplier) multiplyBlock(p *product, row, panel int) {
	width, rows := p.w.width, min(p.blockRows, p.x.rows-row)
	from, to := panel*width, min((panel+p.blockPanels)*width, p.dst.cols)
	whole := (to - from) / width
	dst := view{values: p.dst.values[row*p.dst.stride+from:], rows: rows, cols: to - from, stride: p.dst.stride}
	if whole > 0 {
		m.multiplyPanels(p, &dst, row, panel, whole)
	}
	if whole*width < dst.cols {
		edge := view{values: m.edge[:rows*width], rows: rows, cols: width, stride: width}
		clear(edge.values)
		for i := range rows {
			copy(edge.row(i), dst.row(i)[whole*width:])
		}
		m.multiplyPanels(p, &edge, row, panel+whole, 1)
		for i := range rows {
			copy(dst.row(i)[whole*width:], edge.row(i))
		}
	}
	for i := 0; i < rows && p.bias != nil; i++ {
		m.kernels.Add(dst.row(i), p.bias[from:to])
	}
}

// multiplyPanels fills dst from the rows of x and the panels that start as given.
func (m *multiplier) multiplyPanels(p *product, dst *view, row, panel, panels int) {
	if p.w.quant != nil {
		m.multiplyQuant(p, dst, row, panel, panels)
	} else {
		m.multiplyFloats(p, dst, row, panel, panels)
	}
}
