package device

// DType is how weights are stored.
type DType int

// The floating-point types, then the quantized ones, which only matrices have. Q8_0 to Q6_K are GGUF's.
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
	// FP8 is blocks of a float32 scale and 128 E4M3 numbers, none of them NaN.
	FP8
	// FP8Short is FP8 in blocks of 32, for rows or scales that those of 128 do not fit.
	FP8Short
	// MXFP4 is blocks of an E8M0 scale and 32 E2M1 numbers, the first of each two in a byte's low bits.
	MXFP4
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

	FP8:      {"FP8", 128, 132},
	FP8Short: {"FP8/32", 32, 36},
	MXFP4:    {"MXFP4", 32, 17},
}

// Quantized says whether values are stored in blocks that share their scales.
func (d DType) Quantized() bool { return d.BlockValues() > 1 }

// Minifloat says whether a block is a scale and floats of 8 bits or fewer. A weight is their product in float32.
func (d DType) Minifloat() bool { return d == FP8 || d == FP8Short || d == MXFP4 }

// BlockValues is the number of values in a block: 1 unless the type is quantized.
func (d DType) BlockValues() int { return dtypes[d].values }

// Size is the number of bytes in a block, which is one value unless the type is quantized.
func (d DType) Size() int { return dtypes[d].bytes }

// Bytes is the size of so many values, which must be whole blocks.
func (d DType) Bytes(values int) int { return values / d.BlockValues() * d.Size() }

func (d DType) String() string { return dtypes[d].name }
