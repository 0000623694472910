package kernel

import (
	"unsafe"

	"baton/internal/device"
)

// Sizes that all codings and all sets share. The generator knows them too.
const (
	// CodedPanelWidth is the number of columns in a panel of coded weights.
	CodedPanelWidth = 16
	// CodedSteps is the most steps of one MultiplyCoded, which starts at a multiple of it.
	CodedSteps = 1024
)

// Coding is a form of floating-point weights that is smaller than any Format. A
// panel is stored block after block, and a block is a header and then rounds of
// two steps. A product has the bits that it would have with the decoded weights.
type Coding struct {
	Plain Format // that holds the decoded weights

	name                               string
	blockSteps, headerBytes, stepBytes int
	// weight decodes one of a block's weights. It is nil for BF12, which needs its escapes.
	weight func(block []byte, step, column int) float32
	// widen decodes a whole block, for the sets that have no tiles for it.
	widen func(dst []float32, block []byte)
	pack  func(block []byte, column int, source []byte)
}

// minifloats are the codings of the types that a checkpoint can have.
var minifloats = map[device.DType]*Coding{device.FP8: fp8, device.FP8Short: fp8Short, device.MXFP4: mxfp4}

// CodingOf is nil unless the type is a minifloat.
func CodingOf(dtype device.DType) *Coding { return minifloats[dtype] }

// Bytes is the size of so many steps from the start of a panel.
func (c *Coding) Bytes(steps int) int {
	return (steps+c.blockSteps-1)/c.blockSteps*c.headerBytes + steps*c.stepBytes
}

// PackColumn moves one output's row of minifloat blocks into a column of a panel.
func (c *Coding) PackColumn(panel []byte, column int, row []byte) {
	size := c.Bytes(c.blockSteps)
	for ; len(row) > 0; panel, row = panel[size:], row[size/CodedPanelWidth:] {
		c.pack(panel, column, row)
	}
}

// Column decodes the weights of one column of a panel.
func (c *Coding) Column(dst []float32, panel, escapes []byte, column int) {
	for from := 0; from < len(dst); from += c.blockSteps {
		block, weights := panel[c.Bytes(from):], dst[from:min(from+c.blockSteps, len(dst))]
		if c == BF12 {
			bf12Column(weights, block, escapes, column)
			continue
		}
		for step := range weights {
			weights[step] = c.weight(block, step, column)
		}
	}
}

// codedKernel is a tileKernel that decodes as it goes. One of four rows or more
// also stores each round's plain weights, panel after panel, if plainStep is
// their size; with 0 it overwrites the first. It prefetches from next on as fast
// as it reads, except that such a kernel adds leadStep in each round.
type codedKernel func(dst *float32, dstStride int, x *float32, xStride int,
	w *byte, panelBytes, blocks, rounds, groups int, accumulate bool,
	escapes, plain *byte, plainStep int, next uintptr, leadStep int)

// codedTile is the counterpart of tile.
type codedTile = byWidth[codedKernel]

// Coder is the set that multiplies by coded weights: s, or one with narrower
// panels whose chains have the same bits.
func (s *Set) Coder() *Set {
	if s.narrower != nil {
		return s.narrower
	}
	return s
}

// MultiplyCoded is Multiply for coded panels, for a set that is its own Coder.
// The product's Format and StepBytes are those of the decoded weights, for which
// plain has room, and Next has the spacing of W. escapes are for BF12 alone.
func (s *Set) MultiplyCoded(p *Product, c *Coding, escapes, plain []byte) {
	decoded := *p
	decoded.W, decoded.PanelBytes, decoded.NextPanelBytes = plain, p.Steps*p.StepBytes, p.PanelBytes
	s.checkBounds(&decoded)
	if s.PanelWidth != CodedPanelWidth || p.Format != c.Plain || p.StepBytes != s.StepBytes(c.Plain) ||
		p.Steps > CodedSteps || p.Steps%2 != 0 || c != BF12 && p.Steps%c.blockSteps != 0 ||
		len(p.W) < (p.Panels-1)*p.PanelBytes+c.Bytes(p.Steps) {
		panic("kernel: a coded product does not fit its slices")
	}
	if s.coded[c] == nil {
		c.widenPanels(View[float32](plain), p)
		s.Multiply(&decoded)
		return
	}
	// The first tile decodes for all, and each prefetches an equal share.
	tiles := (p.Rows + s.TileRows - 1) / s.TileRows
	roundBytes := 2*c.stepBytes + 2*c.headerBytes/c.blockSteps
	next, nextStep := p.next(), (roundBytes+tiles-1)/tiles
	for row := 0; tiles > 0; tiles-- {
		rows := (p.Rows - row + tiles - 1) / tiles
		if row == 0 {
			c.multiply(s.coded[c][rows-1], p, rows < p.Rows, escapes, plain, next, nextStep)
		} else {
			s.multiplyTile(&decoded, row, rows, next, nextStep)
		}
		row += rows
		next += uintptr(p.Steps / 2 * nextStep)
	}
}

func (c *Coding) multiply(t codedTile, p *Product, keep bool, escapes, plain []byte, next uintptr, nextStep int) {
	steps, plainStep, leadStep := min(p.Steps, c.blockSteps), 0, 0
	if keep {
		plainStep, leadStep = 2*p.StepBytes, nextStep-2*c.stepBytes
	}
	t.cover(p.Panels, func(kernel codedKernel, panel, groups int) {
		kernel(&p.Dst[panel*CodedPanelWidth], 4*p.DstStride, &p.X[0], 4*p.XStride,
			&p.W[panel*p.PanelBytes], p.PanelBytes, p.Steps/steps, steps/2, groups, p.Accumulate,
			unsafe.SliceData(escapes), &plain[0], plainStep, next+uintptr(panel*p.PanelBytes), leadStep)
	})
}

func (c *Coding) widenPanels(dst []float32, p *Product) {
	for panel := range p.Panels {
		for step := 0; step < p.Steps; step += c.blockSteps {
			c.widen(dst[(panel*p.Steps+step)*CodedPanelWidth:][:c.blockSteps*CodedPanelWidth], p.W[panel*p.PanelBytes+c.Bytes(step):])
		}
	}
}
