package device

import "io"

// Handle names memory that a device owns. Zero names nothing.
type Handle int32

// Tensor is a view of rows of float32 activations. Offset and Stride count values.
type Tensor struct {
	Handle     Handle
	Rows, Cols int
	Offset     int
	Stride     int
}

// RowRange is the view of rows [from, to).
func (t Tensor) RowRange(from, to int) Tensor {
	t.Offset += from * t.Stride
	t.Rows = to - from
	return t
}

// ColRange is the view of columns [from, to).
func (t Tensor) ColRange(from, to int) Tensor {
	t.Offset += from
	t.Cols = to - from
	return t
}

// Matrix is a weight that maps In values to Out, packed as its device likes.
type Matrix struct {
	Handle  Handle
	In, Out int
}

// Vector is a bias or a norm's weight.
type Vector struct {
	Handle Handle
	Len    int
}

// Rope is a rotary position embedding.
type Rope struct {
	Handle   Handle
	HeadSize int
}

// Source is a weight as a checkpoint stores it. It is read in small pieces,
// perhaps by several goroutines, so loading never holds a second copy.
type Source struct {
	Name  string
	DType DType
	Shape []int // a matrix is [out, in], or [in, out] if Transposed
	// Transposed is how GPT-2 stores its matrices. A quantized weight is never transposed.
	Transposed bool
	// Data holds little-endian values in row-major order, from offset 0. If they
	// are quantized, each row is a whole number of blocks.
	Data io.ReaderAt
}
