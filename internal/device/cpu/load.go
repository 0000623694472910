package cpu

import (
	"errors"
	"fmt"
	"io"
	"unsafe"

	"baton/internal/device"
	"baton/internal/device/cpu/kernel"
)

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
	used, err := d.PackMatrix(packed, parts...)
	if err != nil {
		return device.Matrix{}, err
	}
	d.memory.shorten(packed, used)
	return d.MapMatrix(packed[:used], parts...)
}

// shorten takes back the end of the latest allocation, which must be zero. Both lengths are whole cache lines.
func (m *memory) shorten(latest []byte, length int) {
	m.unused = unsafe.Slice(&latest[0], len(latest)+len(m.unused))[length:]
}

// PackedBytes implements device.Device.
func (d *Device) PackedBytes(parts ...device.Source) (int, error) {
	m, err := d.planMatrix(parts)
	if err != nil {
		return 0, err
	}
	return m.size, nil
}

// PackMatrix implements device.Device.
func (d *Device) PackMatrix(dst []byte, parts ...device.Source) (used int, err error) {
	m, err := d.planMatrix(parts)
	if err != nil {
		return 0, err
	}
	if len(dst) != m.size {
		return 0, fmt.Errorf("load %s: packing it takes %d bytes, not %d", parts[0].Name, m.size, len(dst))
	}
	for _, s := range m.sections {
		s.place(dst[used:])
		job := packJob{kernels: d.kernels, section: s, buffers: d.readBuffers, pieces: cutIntoPieces(parts[:s.parts])}
		d.pool.Run(&job, len(job.pieces))
		if err := job.failure.Load(); err != nil {
			return 0, *err
		}
		if s.headerBytes > 0 {
			d.squeeze(s, dst[used:])
			s.place(dst[used:])
		}
		parts, used = parts[s.parts:], used+s.size()
	}
	return used, nil
}

// MapMatrix implements device.Device.
func (d *Device) MapMatrix(packed []byte, parts ...device.Source) (device.Matrix, error) {
	m, err := d.planMatrix(parts)
	if err != nil {
		return device.Matrix{}, err
	}
	used := 0
	for _, s := range m.sections {
		if !s.place(packed[used:]) {
			return device.Matrix{}, fmt.Errorf("load %s: it takes more than %d bytes when packed", parts[0].Name, len(packed))
		}
		used += s.size()
	}
	if used != len(packed) {
		return device.Matrix{}, fmt.Errorf("load %s: it takes %d bytes when packed, not %d", parts[0].Name, used, len(packed))
	}
	d.matMul.reserve(m)
	d.matrices = append(d.matrices, m)
	return device.Matrix{Handle: device.Handle(len(d.matrices)), In: m.in, Out: m.out}, nil
}

func checkSources(parts []device.Source, rank int) error {
	if len(parts) == 0 {
		return errors.New("load a weight: it has no parts")
	}
	for _, part := range parts {
		quantized := rank == 2 && part.DType.Quantized()
		if !quantized && part.DType != device.F32 && part.DType != device.F16 && part.DType != device.BF16 {
			return fmt.Errorf("load %s: its type is not float32, float16, bfloat16 or, for a matrix, quantized", part.Name)
		}
		if len(part.Shape) != rank || min(part.Shape[0], part.Shape[rank-1]) < 1 {
			return fmt.Errorf("load %s: shape %v, want %d positive dimensions", part.Name, part.Shape, rank)
		}
		if quantized && (part.Transposed || part.Shape[1]%part.DType.BlockValues() != 0) {
			return fmt.Errorf("load %s: %v needs each output's inputs in whole blocks of %d, but the shape is %v (transposed: %v)",
				part.Name, part.DType, part.DType.BlockValues(), part.Shape, part.Transposed)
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
	n, err := s.Data.ReadAt(dst, int64(s.DType.Bytes(index)))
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
