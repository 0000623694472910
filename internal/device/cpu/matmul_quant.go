package cpu

import "baton/internal/device/cpu/kernel"

// maxQuantPanels keeps a task's outputs in the cache between being cleared and being summed.
const maxQuantPanels = 32

// cutQuant chooses the blocks, to make about so many tasks or more. That changes no bit of the result.
func (p *product) cutQuant(kernels *kernel.Set, tasks int) {
	p.blockRows = evenPart(p.x.rows, kernels.QuantRows())
	if kernels.InBands(kernel.BF16Pairs) {
		p.blockRows = roundUp(p.blockRows, kernel.Band)
	}
	p.blockPanels = min(maxQuantPanels, ceilDiv(p.w.panels*ceilDiv(p.x.rows, p.blockRows), tasks))
}

// multiplyQuant quantizes the rows unless the thread has them already, which
// costs less than handing them from one thread to another.
func (m *multiplier) multiplyQuant(p *product, dst *view, row, panel, panels int) {
	if m.inputSerial != p.serial || m.inputRow != row {
		m.inputSerial, m.inputRow = p.serial, row
		m.kernels.Quantize(&m.input, p.w.quant, p.x.values[row*p.x.stride:], dst.rows, p.x.cols, p.x.stride)
	}
	m.input.Multiply(dst.values, dst.stride, p.w.bytes[panel*p.w.panelBytes:], panels, max(1, p.streamPanels)*p.w.panelBytes, p.accumulate)
}
