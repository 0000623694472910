package kvevents

import (
	"github.com/cespare/xxhash/v2"
	"github.com/tinylib/msgp/msgp"
)

// reader takes MessagePack values off some bytes. After its first error, it reads only zeros.
type reader struct {
	rest []byte
	err  error
}

func take[T any](r *reader, read func([]byte) (T, []byte, error)) (value T) {
	if r.err == nil {
		if value, r.rest, r.err = read(r.rest); r.err != nil {
			r.rest = nil
		}
	}
	return value
}

func (r *reader) isMap() bool  { return msgp.NextType(r.rest) == msgp.MapType }
func (r *reader) isText() bool { return msgp.NextType(r.rest) == msgp.StrType }

// null takes a nil, if that is next.
func (r *reader) null() bool {
	if !msgp.IsNil(r.rest) {
		return false
	}
	r.rest = r.rest[1:]
	return true
}

func (r *reader) skip() {
	if r.err == nil {
		r.rest, r.err = msgp.Skip(r.rest)
	}
}

func (r *reader) array() int  { return r.length(take(r, msgp.ReadArrayHeaderBytes)) }
func (r *reader) object() int { return r.length(take(r, msgp.ReadMapHeaderBytes)) }

// length refuses a count that the bytes cannot hold, before anything is made of that size.
func (r *reader) length(count uint32) int {
	if int(count) > len(r.rest) {
		r.rest, r.err = nil, msgp.ErrShortBytes
		return 0
	}
	return int(count)
}

func (r *reader) integer() int64 { return take(r, msgp.ReadInt64Bytes) }

func (r *reader) bytes() []byte { return take(r, msgp.ReadStringZC) }

// hash reads an engine's hash, which may be signed, unsigned or a whole digest.
func (r *reader) hash() uint64 {
	switch msgp.NextType(r.rest) {
	case msgp.BinType:
		return xxhash.Sum64(take(r, msgp.ReadBytesZC))
	case msgp.UintType:
		return take(r, msgp.ReadUint64Bytes)
	}
	return uint64(r.integer())
}

// token reads an id. With EAGLE, SGLang pairs each with the next.
func (r *reader) token() int32 {
	if msgp.NextType(r.rest) != msgp.ArrayType {
		return int32(r.integer())
	}
	others := r.array() - 1
	id := int32(r.integer())
	for range others {
		r.skip()
	}
	return id
}

func list[T any](r *reader, element func() T) []T {
	elements := make([]T, r.array())
	for i := 0; i < len(elements) && r.err == nil; i++ {
		elements[i] = element()
	}
	return elements
}
