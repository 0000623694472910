package cpu

import "baton/internal/device/cpu/kernel"

// A product of few rows waits for memory, which serves a core faster the more
// streams it reads, if they are long and far apart. So each thread gets a region
// of the panels and cuts it into streams, and a task is one panel of each stream.
const (
	// maxStreamedQuantRows is where arithmetic starts to take longer than reading.
	maxStreamedQuantRows = 4
	// streamLeadBytes is how far ahead a stream is prefetched.
	streamLeadBytes = 1024
)

// cutStreams reports whether the product has few enough rows, and if so cuts it for so many threads.
func (p *product) cutStreams(kernels *kernel.Set, threads int) bool {
	streams := kernels.PanelsAtOnce(p.x.rows, p.w.coding)
	if p.w.quant != nil && p.x.rows <= maxStreamedQuantRows {
		streams = kernel.MaxQuantStreams
	}
	if streams == 1 {
		return false
	}
	p.regionPanels = max(2, ceilDiv(p.w.panels, threads))
	p.streamPanels = ceilDiv(p.regionPanels, streams)
	p.tasks = ceilDiv(p.w.panels, p.regionPanels) * p.streamPanels
	return true
}

// multiplyStreams gathers a task's columns side by side, as kernels take them, and puts them back.
func (m *multiplier) multiplyStreams(p *product, task int) {
	region := task / p.streamPanels * p.regionPanels
	first, end := region+task%p.streamPanels, min(region+p.regionPanels, p.w.panels)
	if first >= end {
		return
	}
	panels, width := ceilDiv(end-first, p.streamPanels), p.w.width
	gathered := view{values: m.edge[:p.x.rows*panels*width], rows: p.x.rows, cols: panels * width, stride: panels * width}
	eachPiece := func(visit func(kept, dst []float32, column int)) {
		for row := range p.x.rows {
			for i := range panels {
				column := (first + i*p.streamPanels) * width
				visit(gathered.row(row)[i*width:], p.dst.row(row)[column:min(column+width, p.dst.cols)], column)
			}
		}
	}
	if p.accumulate {
		clear(gathered.values)
		eachPiece(func(kept, dst []float32, _ int) { copy(kept, dst) })
	}
	m.multiplyPanels(p, &gathered, 0, first, panels)
	eachPiece(func(kept, dst []float32, column int) {
		if copy(dst, kept); p.bias != nil {
			m.kernels.Add(dst, p.bias[column:][:len(dst)])
		}
	})
}
