package weights

import (
	"fmt"
	"math"
	"strings"
	"sync"

	"baton/internal/device"
)

// Convert presents a set in another precision, rounding to nearest with ties to
// even. Reading a value too large for dtype fails. A checkpoint that already has
// this precision is returned as it is, so that naming its dtype keeps its Digest.
// FP8 and MXFP4 matrices stay as they are: for such a model, dtype is that of the rest.
// Closing the result closes set.
func Convert(set Set, dtype device.DType) Set {
	if s, ok := set.(interface{ storedAs(device.DType) bool }); ok && s.storedAs(dtype) {
		return set
	}
	return converted{set, dtype}
}

type converted struct {
	Set
	dtype device.DType
}

// choiceBias ends the name of a vector that DeepSeek publishes in float32. Its values
// differ by less than 16 bits can tell, so rounding it would choose other experts.
const choiceBias = "e_score_correction_bias"

func (c converted) Source(name string, shape ...int) (device.Source, error) {
	stored, err := c.Set.Source(name, shape...)
	if err != nil || stored.DType == c.dtype || stored.DType.Minifloat() || strings.HasSuffix(name, choiceBias) {
		return stored, err
	}
	if stored.DType.Quantized() {
		return device.Source{}, fmt.Errorf("%s is %s, which cannot become %s: set dtype to auto, or choose a file that is not quantized", stored.Name, stored.DType, c.dtype)
	}
	count, _ := valueCount(shape) // the set has accepted the shape
	source := stored
	source.DType = c.dtype
	source.Data = computed{int64(c.dtype.Size()), count, conversion{stored, c.dtype}.fill}
	return source, nil
}

func (c converted) Digest() (string, error) {
	digest, err := c.Set.Digest()
	if err != nil {
		return "", err
	}
	return digestOf("converted", c.dtype.String(), digest), nil
}

type conversion struct {
	from device.Source
	to   device.DType
}

const scratchBytes = 64 << 10

var scratch = sync.Pool{New: func() any { return new([scratchBytes]byte) }}

func (c conversion) fill(dst []byte, first int64) error {
	buffer := scratch.Get().(*[scratchBytes]byte)
	defer scratch.Put(buffer)
	fromSize, toSize := c.from.DType.Size(), c.to.Size()
	for len(dst) > 0 {
		n := min(len(dst)/toSize, scratchBytes/fromSize)
		src := buffer[:n*fromSize]
		if read, err := c.from.Data.ReadAt(src, first*int64(fromSize)); read < len(src) {
			return fmt.Errorf("read %s: %w", c.from.Name, err)
		}
		if err := c.convert(dst, src); err != nil {
			return err
		}
		dst, first = dst[n*toSize:], first+int64(n)
	}
	return nil
}

func (c conversion) convert(dst, src []byte) error {
	const smallestOverflow = 65520 // the least value that any precision rounds to infinity
	fromSize, toSize := c.from.DType.Size(), c.to.Size()
	for ; len(src) > 0; src, dst = src[fromSize:], dst[toSize:] {
		x := decode(src, c.from.DType)
		encode(dst, c.to, x)
		if math.Abs(float64(x)) >= smallestOverflow && !isInf(x) && isInf(decode(dst, c.to)) {
			return fmt.Errorf("%s holds %g, which is too large for %s: set dtype to auto", c.from.Name, x, c.to)
		}
	}
	return nil
}

func isInf(x float32) bool { return math.IsInf(float64(x), 0) }
