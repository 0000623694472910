package cpu

import (
	"baton/internal/device/cpu/kernel"
	"baton/internal/device/cpu/pool"
)

// A product of few rows waits for memory, which serves a core faster the more
// streams it reads, if they are long and far apart. So each thread gets a region
// of the panels and cuts it into streams, and a task is one panel of each stream.
const (
	// maxStreamedQuantRows is where arithmetic starts to take longer than reading.
	maxStreamedQuantRows = 4
	// streamLeadBytes is how far ahead a stream is prefetched.
	streamLeadBytes = 1024
	// bandedLeadBytes is that for AMX, which takes as much at once.
	bandedLeadBytes = 2048
)

// cutStreams reports whether the product has few enough rows, and if so cuts it for so many threads.
func (p *product) cutStreams(kernels *kernel.Set, threads int) bool {
	streams := kernels.PanelsAtOnce(p.x.rows, p.w.coding)
	if p.w.quant != nil && p.x.rows <= maxStreamedQuantRows {
		streams = kernel.MaxQuantStreams
	}
	if kernels.InBands(p.w.format) && p.x.rows <= kernel.Band {
		streams = 2
	}
	if streams == 1 {
		return false
	}
	p.regionPanels = max(2, ceilDiv(p.w.panels, threads))
	p.streamPanels = ceilDiv(p.regionPanels, streams)
	p.tasks = ceilDiv(p.w.panels, p.regionPanels) * p.streamPanels
	return true
}

// foresee returns the streams that followed the queued product the last time, if
// any, for helpers to read while a step's small operations leave memory idle.
func (j *matMulJob) foresee() *pool.Ahead {
	p, last := &j.products[0], j.last
	if len(j.products) > 1 || p.streamPanels == 0 { // which experts are queued changes with each token
		if j.last = nil; last != nil {
			last.following = nil
		}
		return nil
	}
	if p.w.streams.Bytes == nil { // set once, since helpers read it at any time
		p.w.streams = pool.Ahead{Bytes: p.w.bytes, RegionBytes: p.regionPanels * p.w.panelBytes, StreamBytes: p.streamPanels * p.w.panelBytes}
	}
	if j.last = p.w; last != nil {
		last.following = &p.w.streams
	}
	return p.w.following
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
