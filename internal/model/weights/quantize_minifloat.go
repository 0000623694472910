package weights

import (
	"math"
	"slices"
	"sort"

	"baton/internal/device"
)

func (q quantization) fillMinifloats(dst, raw []byte) error {
	values, quantize := make([]float32, q.to.BlockValues()), quantizeFP8
	if q.to == device.MXFP4 {
		quantize = quantizeMXFP4
	}
	for block := range slices.Chunk(dst, q.to.Size()) {
		decodeAll(values, raw, q.from.DType)
		raw = raw[q.from.DType.Bytes(len(values)):]
		largest := max(slices.Max(values), -slices.Min(values), 0)
		if !(largest < math.MaxFloat32) {
			return errNotFinite
		}
		quantize(block, values, largest)
	}
	return nil
}

// quantizeFP8 fills a block, whose largest magnitude becomes the largest E4M3 number.
func quantizeFP8(block []byte, values []float32, largest float32) {
	scale := largest / largestE4M3
	encode(block, device.F32, scale)
	factor := inverse(scale)
	for i, x := range values {
		block[scaleBytes+i] = toE4M3(x * factor)
	}
}

// toE4M3 rounds a number that is within the type's range to nearest, with ties to even.
func toE4M3(x float32) byte {
	const minNormal, step, rebias = 0x1p-6, 0x1p-9, (127 - 7) << 23
	bits := math.Float32bits(x)
	sign := byte(bits>>24) & 0x80
	if abs := math.Abs(float64(x)); abs < minNormal {
		return sign | byte(math.RoundToEven(abs/step))
	}
	return sign | byte(min(roundShift(bits&^signBit-rebias, 20), 0x7e))
}

// quantizeMXFP4 fills a block. As the format's standard suggests, the largest
// magnitude gets the exponent of the largest E2M1 number.
func quantizeMXFP4(block []byte, values []float32, largest float32) {
	clear(block)
	block[0] = byte(max(math.Float32bits(largest)>>23, 2) - 2)
	factor := 1 / device.FromE8M0(block[0])
	for i, x := range values {
		twice := 2 * float32(math.Abs(float64(x*factor)))
		code := sort.Search(7, func(code int) bool { return twice <= device.FromE2M1(byte(code))+device.FromE2M1(byte(code+1)) })
		block[1+i/2] |= (byte(code) | byte(math.Float32bits(x)>>28)&8) << (i % 2 * 4)
	}
}
