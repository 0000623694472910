package cpu

import "baton/internal/device/cpu/kernel"

// How a product with floating-point weights is cut. None of this changes a bit of the result.
const (
	maxBlockSteps = 1024 // keeps a tile's inputs in the L1 cache
	maxBlockRows  = 48   // a multiple of every set's TileRows
	// A block of weights stays in the L2 cache while the next is prefetched. With
	// few rows it is smaller, because nothing prefetches a thread's first block.
	blockBytes        = 128 << 10
	fewRowsBlockBytes = 64 << 10

	// AMX outruns the L3 cache, so its blocks are large and square: inputs, weights and outputs
	// take about 256 KB each of the L2 cache, and two bands of inputs stay in the L1 cache.
	bandedBlockRows, bandedBlockPanels, bandedBlockSteps = 256, 8, 288
)

// roundInputs replaces the inputs of the products that take BF16 pairs.
func (d *Device) roundInputs() {
	j, length := &d.matMul, 0
	for i := range j.products {
		if p := &j.products[i]; p.w.format == kernel.BF16Pairs {
			length += p.x.rows * paddedStride(p.w.steps)
		}
	}
	j.rounded = resize(j.rounded, length)
	for i, free := 0, j.rounded; len(free) > 0; i++ {
		if p := &j.products[i]; p.w.format == kernel.BF16Pairs {
			pairs := view{values: free, rows: p.x.rows, cols: p.w.steps, stride: paddedStride(p.w.steps)}
			d.runRows(rowOperation{do: roundRow, dst: pairs, x: p.x})
			p.x, free = pairs, free[pairs.rows*pairs.stride:]
		}
	}
}

// cutFloats chooses the blocks, to make at least so many tasks if it can.
func (p *product) cutFloats(kernels *kernel.Set, tasks int) {
	mostRows := maxBlockRows
	if p.w.coding != nil { // more rows share the decoding, and the narrower panels leave an edge room for them
		mostRows *= kernel.MaxPanelWidth / kernel.CodedPanelWidth
	}
	p.blockRows = roundUp(evenPart(p.x.rows, mostRows), kernels.TileRows)
	rowBlocks, bytes := ceilDiv(p.x.rows, p.blockRows), blockBytes
	if rowBlocks == 1 {
		bytes = fewRowsBlockBytes
	}
	p.blockPanels = max(1, min(bytes/(p.blockSteps*p.w.stepBytes), p.w.panels*rowBlocks/tasks))
}

// cutBands is cutFloats for AMX.
func (p *product) cutBands(tasks int) {
	p.blockSteps = roundUp(evenPart(p.w.steps, bandedBlockSteps), kernel.Band)
	p.blockRows = roundUp(evenPart(p.x.rows, bandedBlockRows), 2*kernel.Band)
	p.blockPanels = max(1, min(bandedBlockPanels, p.w.panels*ceilDiv(p.x.rows, p.blockRows)/tasks))
}

// evenPart is the size of the fewest near-equal parts of total that are no larger than most.
func evenPart(total, most int) int { return ceilDiv(total, max(1, ceilDiv(total, most))) }

func (m *multiplier) multiplyFloats(p *product, dst *view, row, panel, panels int) {
	w, spacing := p.w, p.w.panelBytes*max(1, p.streamPanels)
	k := kernel.Product{
		Rows: dst.rows, Panels: panels, Dst: dst.values, DstStride: dst.stride, XStride: p.x.stride,
		Format: w.format, StepBytes: w.stepBytes, PanelBytes: spacing, NextPanelBytes: spacing,
	}
	for step := 0; step < w.steps; step += p.blockSteps {
		at := panel*w.panelBytes + w.stepOffset(step)
		k.Steps = min(p.blockSteps, w.steps-step)
		k.X, k.W = p.x.values[row*p.x.stride+step:], w.bytes[at:]
		k.Accumulate = p.accumulate || step > 0
		next := at + w.stepOffset(k.Steps)
		switch {
		case p.streamPanels > 0 && m.kernels.InBands(w.format):
			next = at + bandedLeadBytes
		case p.streamPanels > 0:
			next = at + streamLeadBytes
		case step+k.Steps == w.steps:
			next = (panel + panels) * w.panelBytes
		}
		k.Next = w.bytes[min(next, len(w.bytes)-1):]
		if w.coding != nil {
			m.kernels.Coder().MultiplyCoded(&k, w.coding, w.escapes, m.decoded)
		} else {
			m.kernels.Multiply(&k)
		}
	}
}

// stepOffset is where a step lies in a panel.
func (s *section) stepOffset(step int) int {
	if s.coding != nil {
		return s.coding.Bytes(step)
	}
	return step * s.stepBytes
}
