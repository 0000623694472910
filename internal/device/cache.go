package device

import "cmp"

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

// CacheLayout is the shape of the KV cache of a range of a model's layers.
type CacheLayout struct {
	Layers   int
	Heads    int // KV heads
	HeadSize int
	// LatentSize, if not 0, makes each head a latent: no value is kept, since it
	// is the first LatentSize numbers of the key.
	LatentSize     int
	TokensPerBlock int // a power of two
	Type           KVType

	// Windows has one for each layer of the whole model, or none if they all see
	// everything. The cache's layer 0 is the model's FirstLayer.
	Windows    []Window
	FirstLayer int
}

// ValueSize is the width of one head's value, and so of its attention output.
func (l CacheLayout) ValueSize() int { return cmp.Or(l.LatentSize, l.HeadSize) }

// WireBytesPerToken is the size of one token of one layer in the wire form:
// for each head its key and then its value, and with KVInt8 then their two
// scales, all little-endian. A latent is its key alone, and its two scales are
// those of its value and of the rest. Tokens follow each other, whatever the
// block size or the device's own layout.
func (l CacheLayout) WireBytesPerToken() int {
	numbers := 2 * l.HeadSize
	if l.LatentSize > 0 {
		numbers = l.HeadSize
	}
	if l.Type == KVInt8 {
		return l.Heads * (numbers + 8)
	}
	return l.Heads * numbers * 2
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
	Position int // of the first row; the rest follow on
	// Blocks interleaves the tables of all cache groups: with G groups, Blocks[i*G+g]
	// holds the positions from i*TokensPerBlock of group g. It may be NoBlock where no row looks.
	Blocks []int32
	Owner  int32 // names the sequence, for those who follow its progress; devices ignore it
}

// CacheRange is positions [From, To) of one sequence in one layer.
type CacheRange struct {
	Layer    int
	From, To int
	Blocks   []int32 // as in Segment
	// The wire form has only these of the cache's heads. A Heads of 0 means all.
	FirstHead, Heads int
}
