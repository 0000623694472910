package weights

import "baton/internal/device"

// Widen presents an FP8 or MXFP4 source as the float32 values that it stands for,
// which can be transposed. Any other source stays as it is.
func Widen(source device.Source) device.Source {
	if !source.DType.Minifloat() {
		return source
	}
	from := source
	count, _ := valueCount(source.Shape) // its set has accepted the shape
	values, size := from.DType.BlockValues(), from.DType.Size()
	source.DType = device.F32
	source.Data = computed{int64(4 * values), count / int64(values), func(dst []byte, first int64) error {
		raw, release := borrow(from.DType.Bytes(len(dst) / 4))
		defer release()
		if err := readFull(from.Data, raw, first*int64(size)); err != nil {
			return err
		}
		for i := range len(dst) / 4 {
			encode(dst[4*i:], device.F32, minifloatAt(raw[i/values*size:], from.DType, i%values))
		}
		return nil
	}}
	return source
}

func minifloatAt(block []byte, dtype device.DType, i int) float32 {
	if dtype == device.MXFP4 {
		return device.FromE8M0(block[0]) * device.FromE2M1(block[1+i/2]>>(i%2*4))
	}
	return decode(block, device.F32) * device.FromE4M3(block[scaleBytes+i])
}
