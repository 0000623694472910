package weights

import (
	"encoding/binary"
	"hash/fnv"
	"math"
	"slices"

	"baton/internal/device"
)

// DummyBlocks is a tensor like Dummy's in FP8 or MXFP4. It is not ok if its rows make no whole blocks.
func DummyBlocks(name string, dtype device.DType, shape ...int) (source device.Source, ok bool) {
	inputs := shape[len(shape)-1]
	if dtype == device.FP8 && inputs%dtype.BlockValues() != 0 {
		dtype = device.FP8Short
	}
	count, ok := valueCount(shape)
	if !ok || inputs%dtype.BlockValues() != 0 {
		return device.Source{}, false
	}
	hash := fnv.New64a()
	_, _ = hash.Write([]byte(name)) // a hash never fails
	blocks := randomBlocks{seed: hash.Sum64(), dtype: dtype, deviation: 1 / math.Sqrt(float64(inputs))}
	data := computed{int64(dtype.Size()), count / int64(dtype.BlockValues()), blocks.fill}
	return device.Source{Name: name, DType: dtype, Shape: slices.Clone(shape), Data: data}, true
}

// randomBlocks have random numbers, and a scale that gives the weights about this deviation.
type randomBlocks struct {
	seed      uint64
	dtype     device.DType
	deviation float64
}

func (r randomBlocks) fill(dst []byte, first int64) error {
	const (
		eachByte      = 0x0101010101010101
		e2m1Deviation = 2.9
		e8m0Bias      = 127
	)
	// These E4M3 numbers lie from 1/8 to 2 in size, so none is NaN.
	scale, keep, set := binary.LittleEndian.AppendUint32(nil, math.Float32bits(float32(r.deviation))), uint64(0x9f*eachByte), uint64(0x20*eachByte)
	if r.dtype == device.MXFP4 {
		scale, keep, set = []byte{byte(e8m0Bias + math.Round(math.Log2(r.deviation/e2m1Deviation)))}, math.MaxUint64, 0
	}
	n, step := noise{seed: r.seed}, first*int64(r.dtype.Size()/8)
	for block := range slices.Chunk(dst, r.dtype.Size()) {
		for codes := block[copy(block, scale):]; len(codes) > 0; codes, step = codes[8:], step+1 {
			binary.LittleEndian.PutUint64(codes, n.draw(step)&keep|set)
		}
	}
	return nil
}
