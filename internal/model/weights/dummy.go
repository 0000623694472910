package weights

import (
	"encoding/binary"
	"fmt"
	"hash/fnv"
	"math"
	"slices"
	"strings"

	"baton/internal/device"
)

// Dummy is a Set with every tensor, in any shape, for benchmarks. A value is
// picked by the tensor's name and its index, and scaled for the shape so that
// activations stay near 1. The values are exact and normal in every precision.
func Dummy(dtype device.DType) Set { return dummy{dtype} }

type dummy struct{ dtype device.DType }

// dummyVersion changes whenever the values do.
const dummyVersion = "1"

func (d dummy) Has(string) bool                  { return true }
func (d dummy) Close() error                     { return nil }
func (d dummy) storedAs(dtype device.DType) bool { return d.dtype == dtype }

func (d dummy) Digest() (string, error) {
	return digestOf("dummy", dummyVersion, d.dtype.String()), nil
}

func (d dummy) Source(name string, shape ...int) (device.Source, error) {
	count, ok := valueCount(shape)
	if !ok {
		return device.Source{}, fmt.Errorf("make %s: shape %v is impossible; check the sizes in config.json", name, shape)
	}
	hash := fnv.New64a()
	_, _ = hash.Write([]byte(name)) // a hash never fails
	n := &noise{seed: hash.Sum64(), valueBytes: d.dtype.Size()}
	for i := range n.levels {
		var value [4]byte
		encode(value[:], d.dtype, level(name, shape, i))
		n.levels[i] = binary.LittleEndian.Uint32(value[:])
	}
	data := computed{int64(n.valueBytes), count, n.fill}
	return device.Source{Name: name, DType: d.dtype, Shape: slices.Clone(shape), Data: data}, nil
}

// level is the ith of the 256 values that a tensor is made of.
func level(name string, shape []int, i int) float32 {
	const oddDeviation = 148 // the standard deviation of odd
	odd := float64(2*i - 255)
	switch {
	case len(shape) >= 2:
		// A deviation near 1/sqrt(columns) keeps the size of the input.
		exponent := -math.Round(math.Log2(oddDeviation * math.Sqrt(float64(max(shape[len(shape)-1], 1)))))
		return float32(odd * max(math.Ldexp(1, int(exponent)), float16MinNormal))
	case strings.HasSuffix(name, ".weight"): // a norm's
		return 1 + float32(i/8-16)/128
	default: // a bias
		return float32(odd * 0x1p-13)
	}
}

// noise picks levels with the bytes of a counter-based generator, eight per draw.
type noise struct {
	seed       uint64
	valueBytes int
	levels     [256]uint32 // encoded
}

// draw is SplitMix64 at the given step.
func (n *noise) draw(step int64) uint64 {
	x := n.seed + uint64(step)*0x9e3779b97f4a7c15
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}

func (n *noise) fill(dst []byte, index int64) error {
	for len(dst) > 0 {
		picks := n.draw(index / 8)
		if index%8 == 0 && len(dst) >= 8*n.valueBytes {
			n.putEight(dst, picks)
			dst, index = dst[8*n.valueBytes:], index+8
			continue
		}
		var eight [8 * 4]byte
		n.putEight(eight[:], picks)
		written := copy(dst, eight[int(index%8)*n.valueBytes:8*n.valueBytes])
		dst, index = dst[written:], index+int64(written/n.valueBytes)
	}
	return nil
}

func (n *noise) putEight(dst []byte, picks uint64) {
	if n.valueBytes == 2 {
		binary.LittleEndian.PutUint64(dst, n.fourHalves(picks))
		binary.LittleEndian.PutUint64(dst[8:], n.fourHalves(picks>>32))
		return
	}
	for i := range 8 {
		binary.LittleEndian.PutUint32(dst[4*i:], n.levels[byte(picks>>(8*i))])
	}
}

func (n *noise) fourHalves(picks uint64) uint64 {
	l := &n.levels
	return uint64(l[byte(picks)]) | uint64(l[byte(picks>>8)])<<16 | uint64(l[byte(picks>>16)])<<32 | uint64(l[byte(picks>>24)])<<48
}
