package gguf

import (
	"fmt"
	"math"
	"strconv"
)

// kind is the type of a metadata value.
type kind uint32

const (
	kindUint8 kind = iota
	kindInt8
	kindUint16
	kindInt16
	kindUint32
	kindInt32
	kindFloat32
	kindBool
	kindString
	kindList
	kindUint64
	kindInt64
	kindFloat64
)

var kindBytes = map[kind]int{
	kindUint8: 1, kindInt8: 1, kindUint16: 2, kindInt16: 2, kindUint32: 4, kindInt32: 4,
	kindFloat32: 4, kindBool: 1, kindUint64: 8, kindInt64: 8, kindFloat64: 8,
}

// value is where a key's elements are. They are decoded only when asked for, since
// most readers have no use for a vocabulary.
type value struct {
	kind     kind
	isList   bool
	count    int
	from, to int
}

// Metadata is a file's keys. A getter returns its fallback, or nil, for a key that
// is absent or has another type; Err reports the latter. It is for one goroutine.
type Metadata struct {
	bytes  []byte
	values map[string]value
	err    error
}

func (c *cursor) readMetadata(keys int) (*Metadata, error) {
	m := &Metadata{values: map[string]value{}}
	for i := range keys {
		key := c.name()
		if m.Has(key) {
			c.fail("a key occurs twice")
		}
		if m.values[key] = c.readValue(); c.err != nil {
			return nil, fmt.Errorf("%w, in key %d %q", c.err, i, key)
		}
	}
	return m, c.err
}

func (c *cursor) readValue() value {
	v := value{kind: kind(c.uint(4)), count: 1}
	if v.kind == kindList {
		v = value{kind: kind(c.uint(4)), isList: true, count: c.count("elements", maxElements)}
	}
	v.from = c.at
	if size, fixed := kindBytes[v.kind]; fixed {
		c.take(uint64(v.count * size))
	} else if v.kind != kindString {
		c.fail("value type %d is unknown here", v.kind)
	}
	for i := 0; v.kind == kindString && i < v.count && c.err == nil; i++ {
		c.take(c.uint(8))
	}
	v.to = c.at
	return v
}

// Err is the first key that was asked for and had another type.
func (m *Metadata) Err() error { return m.err }

// Has reports whether the key is present.
func (m *Metadata) Has(key string) bool {
	_, ok := m.values[key]
	return ok
}

// Len is the number of elements that a key has.
func (m *Metadata) Len(key string) int { return m.values[key].count }

// Int returns a whole number of any width.
func (m *Metadata) Int(key string, fallback int) int {
	return first(decode(m, key, false, "a whole number", integers), fallback)
}

// Float returns a number with the fewest digits that its width allows, so that 1e-5 stays that.
func (m *Metadata) Float(key string, fallback float64) float64 {
	number := first(decode(m, key, false, "a floating-point number", floats), fallback)
	if m.values[key].kind == kindFloat32 {
		number, _ = strconv.ParseFloat(strconv.FormatFloat(number, 'g', -1, 32), 64) // it was just formatted
	}
	return number
}

// Bool returns a flag.
func (m *Metadata) Bool(key string, fallback bool) bool {
	return first(decode(m, key, false, "true or false", bools), fallback)
}

// Text returns a string, or "".
func (m *Metadata) Text(key string) string {
	return first(decode(m, key, false, "a string", texts), "")
}

// Ints returns a list of whole numbers.
func (m *Metadata) Ints(key string) []int {
	return decode(m, key, true, "a list of whole numbers", integers)
}

// Floats returns a list of floating-point numbers.
func (m *Metadata) Floats(key string) []float64 {
	return decode(m, key, true, "a list of floating-point numbers", floats)
}

// Texts returns a list of strings.
func (m *Metadata) Texts(key string) []string {
	return decode(m, key, true, "a list of strings", texts)
}

func first[T any](values []T, fallback T) T {
	if len(values) == 0 {
		return fallback
	}
	return values[0]
}

// decode takes a function that gives nil for a kind that is not its own.
func decode[T any](m *Metadata, key string, isList bool, wanted string, elements func(value, []byte) []T) (decoded []T) {
	v, ok := m.values[key]
	if ok && v.isList == isList {
		decoded = elements(v, m.bytes[v.from:v.to])
	}
	if ok && decoded == nil && m.err == nil {
		m.err = fmt.Errorf("key %s is not %s", key, wanted)
	}
	return decoded
}

func fixed[T any](v value, raw []byte, convert func(bits uint64) T) []T {
	decoded, size := make([]T, v.count), kindBytes[v.kind]
	for i := range decoded {
		decoded[i] = convert(littleEndian(raw[i*size : (i+1)*size]))
	}
	return decoded
}

func integers(v value, raw []byte) []int {
	switch v.kind {
	case kindUint8, kindUint16, kindUint32, kindUint64:
		return fixed(v, raw, func(bits uint64) int { return int(min(bits, math.MaxInt)) })
	case kindInt8, kindInt16, kindInt32, kindInt64:
		unused := 64 - 8*kindBytes[v.kind]
		return fixed(v, raw, func(bits uint64) int { return int(bits) << unused >> unused })
	default:
		return nil
	}
}

func floats(v value, raw []byte) []float64 {
	switch v.kind {
	case kindFloat32:
		return fixed(v, raw, func(bits uint64) float64 { return float64(math.Float32frombits(uint32(bits))) })
	case kindFloat64:
		return fixed(v, raw, math.Float64frombits)
	default:
		return nil
	}
}

func bools(v value, raw []byte) []bool {
	if v.kind != kindBool {
		return nil
	}
	return fixed(v, raw, func(bits uint64) bool { return bits != 0 })
}

func texts(v value, raw []byte) []string {
	if v.kind != kindString {
		return nil
	}
	decoded, all, at := make([]string, v.count), string(raw), 0
	for i := range decoded {
		end := at + 8 + int(littleEndian(raw[at:at+8])) // readValue has checked the lengths
		decoded[i], at = all[at+8:end], end
	}
	return decoded
}
