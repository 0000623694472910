package weights

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"math/bits"
	"slices"

	"baton/internal/device"
)

// scaleSuffixes lead from an FP8 matrix's name to that of its scales. Despite the first, both multiply.
var scaleSuffixes = []string{"_scale_inv", "_scale"}

const (
	scaleBytes  = 4
	largestE4M3 = 448
	damaged     = "download or quantize the model again"
)

// fp8Matrix joins a matrix of E4M3 numbers with its scales, each of which serves a block of outputs by inputs.
type fp8Matrix struct {
	codes                     io.ReaderAt
	scales                    device.Source
	inputs                    int
	blockOutputs, blockInputs int
	dtype                     device.DType // that it is presented in
}

func (c *checkpoint) fp8(t tensor) (device.Source, error) {
	if len(t.shape) != 2 || slices.Min(t.shape) < 1 {
		return device.Source{}, t.errorf("it is FP8 with shape %v, but only a matrix can be; use a checkpoint that has it in BF16", t.shape)
	}
	suffix := slices.IndexFunc(scaleSuffixes, func(suffix string) bool { return c.holds(t.name + suffix) })
	if suffix < 0 {
		return device.Source{}, t.errorf("it is FP8, but there is no %[1]s_scale_inv or %[1]s_scale; %s", t.name, damaged)
	}
	m, err := newFP8Matrix(t, c.tensors[t.name+scaleSuffixes[suffix]])
	if err != nil {
		return device.Source{}, err
	}
	data := computed{int64(m.dtype.Bytes(m.inputs)), int64(t.shape[0]), m.fill}
	return device.Source{Name: t.name, DType: m.dtype, Shape: slices.Clone(t.shape), Data: data}, nil
}

func newFP8Matrix(codes, scales tensor) (*fp8Matrix, error) {
	dtype, ok := loadable[scales.dtype]
	if !ok {
		return nil, scales.errorf("dtype %s is not supported for scales; use a checkpoint that has them in F32, BF16 or F16", scales.dtype)
	}
	grid := append(slices.Clone(scales.shape), 1, 1) // one scale for the matrix, or one for each output, may lack dimensions
	m := &fp8Matrix{
		codes: codes.data(), scales: device.Source{Name: scales.name, DType: dtype, Shape: grid[:2], Data: scales.data()},
		inputs: codes.shape[1], blockOutputs: blockLength(codes.shape[0], grid[0]), blockInputs: blockLength(codes.shape[1], grid[1]),
		dtype: device.F32, // unless the rows can be cut into blocks
	}
	if len(scales.shape) > 2 || m.blockOutputs == 0 || m.blockInputs == 0 {
		return nil, scales.errorf("shape %v does not cut a matrix of %v into blocks whose sides are powers of two; %s", scales.shape, codes.shape, damaged)
	}
	for _, dtype := range []device.DType{device.FP8Short, device.FP8} {
		if m.inputs%dtype.BlockValues() == 0 && m.blockInputs%dtype.BlockValues() == 0 {
			m.dtype = dtype
		}
	}
	return m, nil
}

// blockLength is the power of two that cuts length into so many blocks, of which
// the last may be short. There is at most one, or else the result is 0.
func blockLength(length, blocks int) int {
	if blocks < 1 {
		return 0
	}
	block := 1 << bits.Len(uint((length-1)/blocks))
	if (length+block-1)/block != blocks {
		return 0
	}
	return block
}

// fill makes whole rows.
func (m *fp8Matrix) fill(dst []byte, first int64) error {
	rowBytes := m.dtype.Bytes(m.inputs)
	codes, release := borrow(len(dst) / rowBytes * m.inputs)
	defer release()
	if err := readFull(m.codes, codes, first*int64(m.inputs)); err != nil {
		return err
	}
	if hasNaN(codes) {
		return errors.New("it holds a value that is not a number; " + damaged)
	}
	scales := make([]float32, m.scales.Shape[1])
	for i := range len(dst) / rowBytes {
		if row := int(first) + i; i == 0 || row%m.blockOutputs == 0 {
			if err := m.readScales(scales, row/m.blockOutputs); err != nil {
				return err
			}
		}
		m.joinRow(dst[i*rowBytes:], codes[i*m.inputs:][:m.inputs], scales)
	}
	return nil
}

func hasNaN(codes []byte) bool {
	var carries byte
	for _, code := range codes {
		carries |= code&0x7f + 1
	}
	return carries >= 0x80
}

func (m *fp8Matrix) readScales(scales []float32, row int) error {
	raw := make([]byte, m.scales.DType.Bytes(len(scales)))
	if err := readFull(m.scales.Data, raw, int64(row)*int64(len(raw))); err != nil {
		return fmt.Errorf("read %s: %w", m.scales.Name, err)
	}
	decodeAll(scales, raw, m.scales.DType)
	for _, scale := range scales {
		if !(math.Abs(float64(scale))*largestE4M3 <= math.MaxFloat32) {
			return fmt.Errorf("%s holds the scale %g, which leaves no finite weights; %s", m.scales.Name, scale, damaged)
		}
	}
	return nil
}

func (m *fp8Matrix) joinRow(dst, codes []byte, scales []float32) {
	for input := 0; input < len(codes); input, dst = input+m.dtype.BlockValues(), dst[m.dtype.Size():] {
		scale := scales[input/m.blockInputs]
		if m.dtype == device.F32 {
			encode(dst, device.F32, scale*device.FromE4M3(codes[input]))
			continue
		}
		binary.LittleEndian.PutUint32(dst, math.Float32bits(scale))
		copy(dst[scaleBytes:m.dtype.Size()], codes[input:])
	}
}
