package device

// KVType is the precision of cached keys and values.
type KVType int

const (
	// KVBF16 is the default.
	KVBF16 KVType = iota
	// KVInt8 holds each key and each value of a head as integers from -127 to
	// 127, times a float32 scale of its own.
	KVInt8
)

func (t KVType) String() string { return [...]string{"bfloat16", "int8"}[t] }

// CacheLayout is the shape of the KV cache of one group of layers.
type CacheLayout struct {
	Layers         int
	Heads          int // KV heads
	HeadSize       int
	TokensPerBlock int // a power of two
	Type           KVType
}

// WireBytesPerToken is the size of one token of one layer in the wire form:
// for each head its key and then its value, and with KVInt8 then their two
// scales, all little-endian. Tokens follow each other, whatever the block size
// or the device's own layout.
func (l CacheLayout) WireBytesPerToken() int {
	if l.Type == KVInt8 {
		return l.Heads * 2 * (l.HeadSize + 4)
	}
	return l.Heads * 2 * l.HeadSize * 2
}

// Cache is a pool of KV blocks. A block that is reused still holds its old
// bytes, which may be anything, NaN included.
type Cache struct {
	Handle Handle
	Layout CacheLayout
}

// Segment is the run of a batch's rows that belongs to one sequence. The
// segments of a batch cover its rows in order.
type Segment struct {
	Rows     int
	Position int     // of the first row; the rest follow on
	Blocks   []int32 // Blocks[i] holds positions from i*TokensPerBlock
}

// CacheRange is positions [From, To) of one sequence in one layer.
type CacheRange struct {
	Layer    int
	From, To int
	Blocks   []int32
	// The wire form has only these of the cache's heads. A Heads of 0 means all.
	FirstHead, Heads int
}
