package weights

import (
	"encoding/binary"
	"math"

	"baton/internal/device"
)

// decode reads the value at the start of b.
func decode(b []byte, dtype device.DType) float32 {
	switch dtype {
	case device.BF16:
		return math.Float32frombits(uint32(binary.LittleEndian.Uint16(b)) << 16)
	case device.F16:
		return fromFloat16(binary.LittleEndian.Uint16(b))
	default:
		return math.Float32frombits(binary.LittleEndian.Uint32(b))
	}
}

// decodeAll fills dst with the values at the start of b.
func decodeAll(dst []float32, b []byte, dtype device.DType) {
	if dtype == device.BF16 { // by far the commonest, so it is spared the calls
		for i := range dst {
			dst[i] = math.Float32frombits(uint32(binary.LittleEndian.Uint16(b[2*i:])) << 16)
		}
		return
	}
	size := dtype.Size()
	for i := range dst {
		dst[i] = decode(b[i*size:], dtype)
	}
}

// encode writes x at the start of b, rounded to nearest with ties to even.
func encode(b []byte, dtype device.DType, x float32) {
	switch dtype {
	case device.BF16:
		binary.LittleEndian.PutUint16(b, toBFloat16(x))
	case device.F16:
		binary.LittleEndian.PutUint16(b, toFloat16(x))
	default:
		binary.LittleEndian.PutUint32(b, math.Float32bits(x))
	}
}

// roundShift divides by 2^shift, to nearest with ties to even.
func roundShift(bits, shift uint32) uint32 {
	return (bits + 1<<(shift-1) - 1 + bits>>shift&1) >> shift
}

func toBFloat16(x float32) uint16 {
	if math.IsNaN(float64(x)) {
		return 0x7fc0
	}
	return uint16(roundShift(math.Float32bits(x), 16))
}

const (
	float16Infinity  = 0x7c00
	float16MinNormal = 0x1p-14
	float16Step      = 0x1p-24          // between subnormal values
	float16Rebias    = (127 - 15) << 23 // the difference of the exponent fields, in a float32
)

func toFloat16(x float32) uint16 {
	bits := math.Float32bits(x)
	sign, magnitude := uint16(bits>>16)&0x8000, bits&^(1<<31)
	switch abs := math.Abs(float64(x)); {
	case math.IsNaN(abs):
		return float16Infinity | 0x200
	case abs < float16MinNormal:
		return sign | uint16(math.RoundToEven(abs/float16Step))
	default:
		return sign | uint16(min(roundShift(magnitude-float16Rebias, 13), float16Infinity))
	}
}

func fromFloat16(h uint16) float32 {
	sign, magnitude := uint32(h&0x8000)<<16, uint32(h&0x7fff)
	switch {
	case magnitude >= float16Infinity:
		return math.Float32frombits(sign | 0xff<<23 | magnitude<<13)
	case magnitude < 1<<10:
		return math.Float32frombits(sign | math.Float32bits(float32(magnitude)*float16Step))
	default:
		return math.Float32frombits(sign | (magnitude<<13 + float16Rebias))
	}
}
