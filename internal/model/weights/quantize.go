package weights

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"slices"

	"baton/internal/device"
)

// blockValues is the length of a block of Q8_0 or Q4_0.
const blockValues = 32

// Quantize presents a matrix in Q8_0 or Q4_0, with the bits that llama.cpp's reference gives.
// The result is never transposed. A matrix whose inputs make no whole blocks stays as it is.
func Quantize(source device.Source, dtype device.DType) (device.Source, error) {
	if source.DType.Quantized() {
		return source, fmt.Errorf("%s is %s already, and quantizing twice would lose more: leave out quantization, or choose an F16 or BF16 file", source.Name, source.DType)
	}
	q := quantization{from: source, out: source.Shape[0], in: source.Shape[1], to: dtype}
	if source.Transposed {
		q.in, q.out = q.out, q.in
	}
	if q.in%blockValues != 0 {
		return source, nil
	}
	data := computed{int64(dtype.Bytes(q.in)), int64(q.out), q.fill}
	return device.Source{Name: source.Name, DType: dtype, Shape: []int{q.out, q.in}, Data: data}, nil
}

type quantization struct {
	from    device.Source
	out, in int
	to      device.DType
}

// fill quantizes whole rows.
func (q quantization) fill(dst []byte, first int64) error {
	rows, size := len(dst)/q.to.Bytes(q.in), q.from.DType.Size()
	raw, release := borrow(rows * q.in * size)
	defer release()
	if err := q.readRows(raw, first, rows); err != nil {
		return err
	}
	var values [blockValues]float32
	for block := range slices.Chunk(dst, q.to.Size()) {
		decodeAll(values[:], raw, q.from.DType)
		raw = raw[blockValues*size:]
		extreme, scale := extremeOf(&values), float32(0)
		if q.to == device.Q8_0 {
			scale = quantize8(block[2:], &values, extreme)
		} else {
			scale = quantize4(block[2:], &values, extreme)
		}
		half := toFloat16(scale)
		if half&float16Infinity == float16Infinity {
			return errors.New("it holds a value that is not a number or is too large to quantize: leave out quantization")
		}
		binary.LittleEndian.PutUint16(block, half)
	}
	return nil
}

// readRows fills raw with the weights of some outputs, one output after another.
func (q quantization) readRows(raw []byte, first int64, rows int) error {
	size := q.from.DType.Size()
	if !q.from.Transposed {
		return readFull(q.from.Data, raw, first*int64(q.in*size))
	}
	column := make([]byte, rows*size)
	for input := range q.in {
		if err := readFull(q.from.Data, column, (int64(input*q.out)+first)*int64(size)); err != nil {
			return err
		}
		for row := range rows {
			copy(raw[(row*q.in+input)*size:], column[row*size:(row+1)*size])
		}
	}
	return nil
}

const signBit = 1 << 31

// extremeOf is the first value of the largest magnitude, or a NaN if there is one.
func extremeOf(values *[blockValues]float32) float32 {
	var best uint64 // the magnitude, and below it how early it comes, so that the loop has no branch
	for i, x := range values {
		best = max(best, uint64(math.Float32bits(x)&^signBit)<<8|uint64(blockValues-1-i))
	}
	return values[blockValues-1-int(uint8(best))]
}

// inverse is 0 for a scale too small to have one. Such a scale is stored as 0 too.
func inverse(scale float32) float32 {
	if inverted := 1 / scale; !isInf(inverted) {
		return inverted
	}
	return 0
}

// The conversions below keep a product from being fused with a sum, which would round differently.

func quantize8(dst []byte, values *[blockValues]float32, extreme float32) (scale float32) {
	scale = math.Float32frombits(math.Float32bits(extreme)&^signBit) / 127
	factor := inverse(scale)
	for i, x := range values {
		// Halves round away from zero. Adding the float just below a half does that, and spares a branch.
		scaled := float32(x * factor)
		nudge := math.Float32frombits(math.Float32bits(scaled)&signBit | 0x3effffff)
		dst[i] = byte(int32(scaled + nudge))
	}
	return scale
}

func quantize4(dst []byte, values *[blockValues]float32, extreme float32) (scale float32) {
	scale = extreme / -8
	factor := inverse(scale)
	level := func(x float32) byte { return byte(min(int32(float32(x*factor)+8.5), 15)) }
	for i := range blockValues / 2 {
		dst[i] = level(values[i]) | level(values[i+blockValues/2])<<4
	}
	return scale
}
