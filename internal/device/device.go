// Package device names the few operations that a model needs from the hardware.
// It holds no arithmetic: package cpu implements it.
package device

// Device owns weights, activations and the KV cache, and computes on them.
//
// Every operation treats rows independently: a row's bits never depend on the
// other rows, on the thread count or on the cache's block size. Operations
// allocate nothing, and a shape that does not fit is a bug that panics.
//
// One goroutine calls the methods, except ReadKV and WriteKV, which any
// goroutine may call at any time on blocks that no running operation writes.
type Device interface {
	Info() Info
	// FreeBytes is the memory that is left for weights and the KV cache.
	FreeBytes() (int64, error)

	// LoadMatrix joins parts of equal input width along the output dimension
	// and packs them. Their types may differ, and each keeps its values exactly.
	LoadMatrix(parts ...Source) (Matrix, error)
	// PackedBytes, PackMatrix and MapMatrix are LoadMatrix in three steps, for a
	// caller that keeps packed matrices in a file. Only PackMatrix reads the
	// parts' Data. The bytes suit every device with the same Info.Layout.
	PackedBytes(parts ...Source) (int, error)
	// PackMatrix fills dst, which is PackedBytes of zeros, aligned to PackedAlignment.
	// Weights that it can compress use only the start of dst.
	PackMatrix(dst []byte, parts ...Source) (used int, err error)
	// MapMatrix uses what PackMatrix made of such parts, in place. It is never
	// written, and must stay mapped until Close.
	MapMatrix(packed []byte, parts ...Source) (Matrix, error)
	// LoadVector joins one-dimensional parts.
	LoadVector(parts ...Source) (Vector, error)
	// NewStack joins matrices of one shape. There is a bias for each, or none.
	NewStack(matrices []Matrix, biases []Vector) (Stack, error)
	// NewRouter makes room to route so many rows at once.
	NewRouter(routing Routing, rows int) (Router, error)
	// NewRope prepares rotations for heads of 2*len(inverseFrequencies) values. If the
	// caller raises HeadSize, only that many values at the end of each head turn.
	NewRope(inverseFrequencies []float32) (Rope, error)
	NewTensor(rows, cols int) (Tensor, error)
	// NewCache reserves address space; memory is touched only as blocks are used.
	NewCache(layout CacheLayout, blocks int) (Cache, error)
	// BlockBytes is the memory that one block takes, over all layers.
	BlockBytes(layout CacheLayout) int64

	// Embed sets row i of dst to the weights of output ids[i] of table, so
	// that one packed matrix serves as both embedding and tied output layer.
	Embed(dst Tensor, table Matrix, ids []int32)
	// Gather sets row i of dst to row rows[i] of src.
	Gather(dst, src Tensor, rows []int32)
	// Export writes the values of src to dst, row after row, for another rank's Import.
	Export(dst []byte, src Tensor)
	Import(dst Tensor, src []byte)
	// Add computes dst += src.
	Add(dst, src Tensor)
	// Scale multiplies row i of x by factors[i], or every row by a lone factor.
	Scale(x Tensor, factors []float32)
	// MatMul computes dst = x·w + bias. The zero Vector is no bias.
	MatMul(dst, x Tensor, w Matrix, bias Vector)
	// MatMulAdd computes dst += x·w + bias.
	MatMulAdd(dst, x Tensor, w Matrix, bias Vector)
	// MatMulHeads cuts dst and x into w.Len heads, and multiplies each by its own
	// matrix. What a head of x has beyond w.In is copied to follow the product.
	MatMulHeads(dst, x Tensor, w Stack)
	// RMSNorm normalizes each run of weight.Len columns on its own, so it serves
	// whole rows and single heads. dst may be x.
	RMSNorm(dst, x Tensor, weight Vector, epsilon float32)
	LayerNorm(dst, x Tensor, weight, bias Vector, epsilon float32)
	// Gate replaces gate with its activation, and may spoil up.
	Gate(gate, up Tensor, how Activation)
	// GELU applies the tanh approximation in place.
	GELU(x Tensor)
	// Rotate turns every head of row i in place by positions[i]. Of the values that
	// turn, the first half pairs with the second, and the angle is the float32
	// product of position and inverse frequency.
	Rotate(x Tensor, rope Rope, positions []int32)

	// Dispatch chooses each row's experts, and copies the row to dst once for each,
	// sorted by expert. The zero Vector is no bias.
	Dispatch(dst, x, logits Tensor, bias Vector, router Router)
	// ExpertRow is where an expert's rows begin in that order; one past the last
	// expert, it is their number. It waits for Dispatch, so only split layers call it.
	ExpertRow(router Router, expert int) int
	// MatMulExperts multiplies the dispatched rows of the experts from first on by
	// their matrices. It leaves the other rows of dst alone.
	MatMulExperts(dst, x Tensor, w Stack, router Router, first int)
	// Combine adds to each row of dst its experts' weighted outputs, in id order.
	Combine(dst, outputs Tensor, router Router)

	// StoreKV rounds each row of k and v to the cache's type and writes it at its position.
	// A latent cache takes no v.
	StoreKV(cache Cache, layer int, k, v Tensor, segments []Segment)
	// Attend computes causal attention for each row of q from the cache alone, within
	// the layer's window. Consecutive query heads share a KV head.
	Attend(dst, q Tensor, cache Cache, layer int, segments []Segment, scale float32)
	// AttendWithSinks is Attend where each query head's softmax has one more logit,
	// which has no value and is not scaled. The zero Vector is no sinks.
	AttendWithSinks(dst, q Tensor, cache Cache, layer int, segments []Segment, scale float32, sinks Vector)
	// ReadKV writes the wire form of a range to dst and returns its CRC-32C.
	ReadKV(dst []byte, cache Cache, r CacheRange) uint32
	// WriteKV stores a range from its wire form and returns the CRC-32C of src.
	WriteKV(cache Cache, r CacheRange, src []byte) uint32

	// CopyBlock gives block to the contents of block from, in every layer.
	CopyBlock(cache Cache, to, from int32)

	// Sample picks out[i] as how[i] says. Each takes the next row of logits, unless it has SameRow.
	Sample(out []Token, logits Tensor, how []Sampling)

	// Close stops the device's threads and frees all of its memory.
	Close() error
}

// PackedAlignment is what the address of a packed matrix is a multiple of.
const PackedAlignment = 64

// Info says what computes. Devices with equal Kernels and Numerics give equal bits.
type Info struct {
	Kernels  string // such as "avx2"
	Numerics int    // raised whenever a change to the kernels changes any bit
	Layout   string // names the form of packed matrices, with its version; fit for a file's name
	Tuned    bool   // false for the portable kernels, which are slow
	Threads  int
}
