package device

// DType is how weights are stored.
type DType int

// The floating-point types, then GGUF's quantized ones, which only matrices have.
const (
	F32 DType = iota + 1
	F16
	BF16
	Q8_0
	Q4_0
	Q5_0
	Q5_1
	Q4_K
	Q5_K
	Q6_K
)

var dtypes = [...]struct {
	name          string
	values, bytes int // in a block
}{
	{"unknown", 1, 0},
	F32:  {"float32", 1, 4},
	F16:  {"float16", 1, 2},
	BF16: {"bfloat16", 1, 2},
	Q8_0: {"Q8_0", 32, 34},
	Q4_0: {"Q4_0", 32, 18},
	Q5_0: {"Q5_0", 32, 22},
	Q5_1: {"Q5_1", 32, 24},
	Q4_K: {"Q4_K", 256, 144},
	Q5_K: {"Q5_K", 256, 176},
	Q6_K: {"Q6_K", 256, 210},
}

// Quantized says whether values are stored in blocks that share their scales.
func (d DType) Quantized() bool { return d.BlockValues() > 1 }

// BlockValues is the number of values in a block: 1 unless the type is quantized.
func (d DType) BlockValues() int { return dtypes[d].values }

// Size is the number of bytes in a block, which is one value unless the type is quantized.
func (d DType) Size() int { return dtypes[d].bytes }

// Bytes is the size of so many values, which must be whole blocks.
func (d DType) Bytes(values int) int { return values / d.BlockValues() * d.Size() }

func (d DType) String() string { return dtypes[d].name }
