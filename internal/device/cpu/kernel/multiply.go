package kernel

import "unsafe"

// MaxPanelWidth is the widest panel of any set.
const MaxPanelWidth = 32

// Band is the side of AMX's tiles: the rows that it multiplies at once, and the steps of a run.
const Band = 16

// InBands says whether the set multiplies weights of a format with AMX.
func (s *Set) InBands(f Format) bool { return f == BF16Pairs && s.multiplyPairs != nil }

// Product describes Dst = X·W over whole panels. Each output is one chain of
// multiply-adds in step order, so cutting a product along rows, panels or (with
// Accumulate) steps changes no bit. AMX alone adds up runs of steps, so for it
// callers cut steps at multiples of Band.
type Product struct {
	Rows, Steps, Panels int

	Dst, X             []float32
	DstStride, XStride int  // values between rows
	Accumulate         bool // the chains start from Dst instead of zero

	W                     []byte
	Format                Format
	StepBytes, PanelBytes int // between steps, and between panels

	// Next is the start of the weights to be used after these. Multiply
	// prefetches as much of them as it reads of W, evenly over its run, as if
	// they had packed steps and NextPanelBytes between panels. It is only a hint.
	Next           []byte
	NextPanelBytes int
}

// tileKernel multiplies a fixed number of rows by groups of a fixed number of
// panels. Strides are in bytes. For every 64 bytes of 16-bit weights or 128 of
// others that it reads from a panel, it prefetches at next and adds nextStep.
type tileKernel func(dst *float32, dstStride int, x *float32, xStride int,
	w *byte, stepBytes, panelBytes, steps, groups, format int, accumulate bool,
	next uintptr, nextStep, nextPanelBytes int)

// byWidth holds the kernels for one number of rows: of one panel, and perhaps of
// two and of four. Few rows need those to make enough chains for the multipliers,
// and enough streams for the memory.
type byWidth[K any] []K

type tile = byWidth[tileKernel]

// cover runs the widest kernels that fit so many panels.
func (kernels byWidth[K]) cover(panels int, run func(kernel K, panel, groups int)) {
	for i, done := len(kernels)-1, 0; done < panels; i-- {
		if groups := (panels - done) >> i; groups > 0 {
			run(kernels[i], done, groups)
			done += groups << i
		}
	}
}

// PanelsAtOnce is the most panels that the set reads side by side for so many
// rows, of weights with a coding or, if that is nil, without.
func (s *Set) PanelsAtOnce(rows int, c *Coding) int {
	switch {
	case c == nil && rows <= len(s.tiles):
		return 1 << (len(s.tiles[rows-1]) - 1)
	case rows <= len(s.coded[c]):
		return 1 << (len(s.coded[c][rows-1]) - 1)
	default:
		return 1
	}
}

// Multiply computes the product.
func (s *Set) Multiply(p *Product) {
	s.checkBounds(p)
	if s.tiles == nil {
		s.multiplyPortable(p)
		return
	}
	if s.InBands(p.Format) {
		s.multiplyPairs(*p) // a pointer would escape to the heap
		return
	}
	next, loopBytes := p.next(), 64*s.StepBytes(p.Format)/s.StepBytes(BF16)
	if p.Rows <= s.TileRows {
		s.multiplyTile(p, 0, p.Rows, next, loopBytes)
		return
	}
	tiles := (p.Rows + s.TileRows - 1) / s.TileRows
	nextStep := (loopBytes + tiles - 1) / tiles
	share := p.Steps * s.StepBytes(p.Format) * nextStep / loopBytes
	for row := 0; tiles > 0; tiles-- {
		rows := (p.Rows - row + tiles - 1) / tiles
		s.multiplyTile(p, row, rows, next, nextStep)
		row += rows
		next += uintptr(share)
	}
}

// next is the address to prefetch from.
func (p *Product) next() uintptr {
	if p.Next == nil {
		return uintptr(unsafe.Pointer(&p.W[0]))
	}
	return uintptr(unsafe.Pointer(unsafe.SliceData(p.Next)))
}

func (s *Set) multiplyTile(p *Product, row, rows int, next uintptr, nextStep int) {
	s.tiles[rows-1].cover(p.Panels, func(kernel tileKernel, panel, groups int) {
		kernel(&p.Dst[row*p.DstStride+panel*s.PanelWidth], 4*p.DstStride, &p.X[row*p.XStride], 4*p.XStride,
			&p.W[panel*p.PanelBytes], p.StepBytes, p.PanelBytes, p.Steps, groups, int(p.Format), p.Accumulate,
			next+uintptr(panel*p.NextPanelBytes), nextStep, p.NextPanelBytes)
	})
}

func (s *Set) checkBounds(p *Product) {
	if min(p.Rows, p.Steps, p.Panels) < 1 || min(p.DstStride, p.XStride, p.StepBytes, p.PanelBytes) < 0 ||
		p.Format < F32 || p.Format > BF16 && p.Format != s.BF16Format() ||
		len(p.Dst) < (p.Rows-1)*p.DstStride+p.Panels*s.PanelWidth ||
		len(p.X) < (p.Rows-1)*p.XStride+p.Steps ||
		len(p.W) < (p.Panels-1)*p.PanelBytes+(p.Steps-1)*p.StepBytes+s.StepBytes(p.Format) {
		panic("kernel: a product does not fit its slices")
	}
}
