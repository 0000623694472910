package cpu

import (
	"sync/atomic"

	"baton/internal/device"
	"baton/internal/device/cpu/kernel"
)

// piece is a few whole rows of a source: outputs or, if it is transposed, inputs.
type piece struct {
	source      *device.Source
	firstColumn int // of the source within its section
	row, rows   int
}

// pieceValues keeps a piece within the L2 cache.
const pieceValues = 64 << 10

func cutIntoPieces(parts []device.Source) []piece {
	var pieces []piece
	column := 0
	for i := range parts {
		part := &parts[i]
		rows := roundUp(ceilDiv(pieceValues, part.Shape[1]), kernel.MaxPanelWidth)
		for row := 0; row < part.Shape[0]; row += rows {
			pieces = append(pieces, piece{part, column, row, min(rows, part.Shape[0]-row)})
		}
		_, out := dimensions(part)
		column += out
	}
	return pieces
}

// packJob reads and packs one piece in each task.
type packJob struct {
	kernels *kernel.Set
	section *section
	pieces  []piece
	buffers [][]byte // by thread
	failure atomic.Pointer[error]
}

func (j *packJob) Do(thread, task int) {
	if j.failure.Load() != nil {
		return
	}
	p := &j.pieces[task]
	dtype, values := p.source.DType, p.rows*p.source.Shape[1]
	j.buffers[thread] = resize(j.buffers[thread], 4*values+dtype.Bytes(values))
	wide, raw := j.buffers[thread][:4*values], j.buffers[thread][4*values:]
	if err := readValues(raw, p.source, p.row*p.source.Shape[1]); err != nil {
		j.failure.CompareAndSwap(nil, &err)
		return
	}
	switch s := j.section; {
	case dtype.Quantized():
		for row, size := 0, len(raw)/p.rows; row < p.rows; row++ {
			s.packColumn(p.firstColumn+p.row+row, raw[row*size:][:size])
		}
	case s.format != kernel.F32:
		pack(j, p, kernel.View[uint16](raw))
	default:
		widen(kernel.View[float32](wide), raw, dtype)
		pack(j, p, kernel.View[uint32](wide))
	}
}

// packColumn moves one output's blocks into its panel.
func (s *section) packColumn(column int, blocks []byte) {
	if s.quant != nil {
		s.quant.PackColumn(s.panelOf(column), column%s.width, blocks)
	} else {
		s.coding.PackColumn(s.panelOf(column), column%s.width, blocks)
	}
}

// pack moves a piece into its panels, a few inputs at a time so that the lines
// being written stay in the L1 cache.
func pack[T uint16 | uint32](j *packJob, p *piece, src []T) {
	const inputsAtOnce = 128
	format, width, rowLength := j.section.format, j.kernels.PanelWidth, p.source.Shape[1]
	firstInput, inputs, inputStride := 0, rowLength, 1
	firstColumn, columns, columnStride := p.firstColumn+p.row, p.rows, rowLength
	if p.source.Transposed {
		firstInput, inputs, inputStride = p.row, p.rows, rowLength
		firstColumn, columns, columnStride = p.firstColumn, rowLength, 1
	}
	var buffer [inputsAtOnce]int
	for input := 0; input < inputs; input += inputsAtOnce {
		offsets := buffer[:min(inputsAtOnce, inputs-input)]
		for i := range offsets {
			offsets[i] = j.kernels.InputOffset(format, firstInput+input+i)
		}
		for c := range columns {
			column := firstColumn + c
			panel := kernel.View[T](j.section.panelOf(column))
			scatter(panel[j.kernels.ColumnOffset(format, column%width):], offsets, src[c*columnStride+input*inputStride:], inputStride)
		}
	}
}

// scatter is not inlined, so that its loop has the registers to itself.
//
//go:noinline
func scatter[T uint16 | uint32](dst []T, offsets []int, src []T, stride int) {
	from := 0
	for _, to := range offsets {
		dst[to] = src[from]
		from += stride
	}
}
