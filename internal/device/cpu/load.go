package cpu

import (
	"errors"
	"fmt"
	"io"
	"sync/atomic"

	"baton/internal/device"
	"baton/internal/device/cpu/kernel"
)

// matrix is a weight packed as panels, one after another. Padding is zero.
type matrix struct {
	bytes                 []byte
	format                kernel.Format
	in, out               int
	steps, panels         int
	stepBytes, panelBytes int
}

// LoadVector implements device.Device.
func (d *Device) LoadVector(parts ...device.Source) (device.Vector, error) {
	if err := checkSources(parts, 1); err != nil {
		return device.Vector{}, err
	}
	length := 0
	for _, part := range parts {
		length += part.Shape[0]
	}
	bytes, err := d.memory.allocate(length, 4)
	if err != nil {
		return device.Vector{}, fmt.Errorf("load %s: %w", parts[0].Name, err)
	}
	values := kernel.View[float32](bytes)
	for _, part := range parts {
		raw := make([]byte, part.Shape[0]*part.DType.Size())
		if err := readValues(raw, &part, 0); err != nil {
			return device.Vector{}, err
		}
		widen(values[:part.Shape[0]], raw, part.DType)
		values = values[part.Shape[0]:]
	}
	return device.Vector{Handle: d.addFloats(bytes), Len: length}, nil
}

// LoadMatrix implements device.Device.
func (d *Device) LoadMatrix(parts ...device.Source) (device.Matrix, error) {
	size, err := d.PackedBytes(parts...)
	if err != nil {
		return device.Matrix{}, err
	}
	packed, err := d.memory.allocate(size)
	if err != nil {
		return device.Matrix{}, fmt.Errorf("load %s: %w", parts[0].Name, err)
	}
	if err := d.PackMatrix(packed, parts...); err != nil {
		return device.Matrix{}, err
	}
	return d.MapMatrix(packed, parts...)
}

// PackedBytes implements device.Device.
func (d *Device) PackedBytes(parts ...device.Source) (int, error) {
	m, err := d.planMatrix(parts)
	if err != nil {
		return 0, err
	}
	return m.panels * m.panelBytes, nil
}

// PackMatrix implements device.Device.
func (d *Device) PackMatrix(dst []byte, parts ...device.Source) error {
	m, err := d.placeMatrix(dst, parts)
	if err != nil {
		return err
	}
	job := packJob{kernels: d.kernels, matrix: m, buffers: d.readBuffers, pieces: cutIntoPieces(parts)}
	d.pool.Run(&job, len(job.pieces))
	if err := job.failure.Load(); err != nil {
		return *err
	}
	return nil
}

// MapMatrix implements device.Device.
func (d *Device) MapMatrix(packed []byte, parts ...device.Source) (device.Matrix, error) {
	m, err := d.placeMatrix(packed, parts)
	if err != nil {
		return device.Matrix{}, err
	}
	d.matrices = append(d.matrices, m)
	return device.Matrix{Handle: device.Handle(len(d.matrices)), In: m.in, Out: m.out}, nil
}

func (d *Device) placeMatrix(packed []byte, parts []device.Source) (*matrix, error) {
	m, err := d.planMatrix(parts)
	if err != nil {
		return nil, err
	}
	if size := m.panels * m.panelBytes; len(packed) != size {
		return nil, fmt.Errorf("load %s: it takes %d bytes when packed, not %d", parts[0].Name, size, len(packed))
	}
	m.bytes = packed
	return m, nil
}

func (d *Device) planMatrix(parts []device.Source) (*matrix, error) {
	if err := checkSources(parts, 2); err != nil {
		return nil, err
	}
	in, _ := dimensions(&parts[0])
	out, dtype := 0, parts[0].DType
	for _, part := range parts {
		partIn, partOut := dimensions(&part)
		if partIn != in {
			return nil, fmt.Errorf("load %s: it has %d inputs, but %s has %d", part.Name, partIn, parts[0].Name, in)
		}
		if partOut > maxBytes/in {
			return nil, fmt.Errorf("load %s: shape %v is beyond any memory", part.Name, part.Shape)
		}
		if part.DType != dtype {
			dtype = device.F32 // neither 16-bit type holds the other
		}
		out += partOut
	}
	m := &matrix{in: in, out: out, format: kernel.F32, panels: ceilDiv(out, d.kernels.PanelWidth)}
	switch dtype {
	case device.F16:
		m.format = kernel.F16
	case device.BF16:
		m.format = d.kernels.BF16Format()
	}
	m.steps, m.stepBytes = m.format.Steps(in), d.kernels.StepBytes(m.format)
	m.panelBytes = m.steps * m.stepBytes
	return m, nil
}

func checkSources(parts []device.Source, rank int) error {
	if len(parts) == 0 {
		return errors.New("load a weight: it has no parts")
	}
	for _, part := range parts {
		if part.DType != device.F32 && part.DType != device.F16 && part.DType != device.BF16 {
			return fmt.Errorf("load %s: its type is not float32, float16 or bfloat16", part.Name)
		}
		if len(part.Shape) != rank || min(part.Shape[0], part.Shape[rank-1]) < 1 {
			return fmt.Errorf("load %s: shape %v, want %d positive dimensions", part.Name, part.Shape, rank)
		}
	}
	return nil
}

func dimensions(s *device.Source) (in, out int) {
	if s.Transposed {
		return s.Shape[0], s.Shape[1]
	}
	return s.Shape[1], s.Shape[0]
}

// readValues fills dst from the value at the given index on.
func readValues(dst []byte, s *device.Source, index int) error {
	n, err := s.Data.ReadAt(dst, int64(index)*int64(s.DType.Size()))
	if n == len(dst) {
		return nil
	}
	if err == nil || errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	return fmt.Errorf("read %s: %w", s.Name, err)
}

func widen(dst []float32, raw []byte, dtype device.DType) {
	switch dtype {
	case device.F16:
		for i, bits := range kernel.View[uint16](raw) {
			dst[i] = kernel.FromF16(bits)
		}
	case device.BF16:
		for i, bits := range kernel.View[uint16](raw) {
			dst[i] = kernel.FromBF16(bits)
		}
	default:
		copy(dst, kernel.View[float32](raw))
	}
}

// piece is a few whole rows of a source: outputs or, if it is transposed, inputs.
type piece struct {
	source      *device.Source
	firstColumn int // of the source within the matrix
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
	matrix  *matrix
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
	j.buffers[thread] = resize(j.buffers[thread], values*(4+dtype.Size()))
	wide, raw := j.buffers[thread][:4*values], j.buffers[thread][4*values:]
	if err := readValues(raw, p.source, p.row*p.source.Shape[1]); err != nil {
		j.failure.CompareAndSwap(nil, &err)
		return
	}
	if j.matrix.format != kernel.F32 {
		pack(j, p, kernel.View[uint16](raw))
		return
	}
	widen(kernel.View[float32](wide), raw, dtype)
	pack(j, p, kernel.View[uint32](wide))
}

// pack moves a piece into its panels, a few inputs at a time so that the lines
// being written stay in the L1 cache.
func pack[T uint16 | uint32](j *packJob, p *piece, src []T) {
	const inputsAtOnce = 128
	format, width, rowLength := j.matrix.format, j.kernels.PanelWidth, p.source.Shape[1]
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
			panel := kernel.View[T](j.matrix.bytes[column/width*j.matrix.panelBytes:])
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
