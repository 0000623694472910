package gguf

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math/bits"
	"slices"
)

// Bounds far above any published file's, so that a damaged count sizes nothing.
const (
	maxHeaderBytes = 256 << 20
	maxEntries     = 1 << 16 // keys, and tensors
	maxNameBytes   = 1 << 10
	maxElements    = 1 << 22 // of a list
	maxDimensions  = 4
	maxValues      = 1 << 48 // of a tensor
	maxAlignment   = 1 << 30
)

// Tensor says where a tensor is. Size is 0 if its type is unknown.
type Tensor struct {
	Name         string
	Type         Type
	Shape        []int // outermost first, which is the reverse of the file's order
	Part         int   // its file's index in Model.Files
	Offset, Size int64 // from the start of that file
}

// ReadHeader parses a file's header, and checks that its tensors lie apart and within the file.
func ReadHeader(file io.ReaderAt, size int64) (Header, error) {
	c := &cursor{file: file, size: size}
	if err := c.readMagic(); err != nil {
		return Header{}, err
	}
	tensors, keys := c.count("tensors", maxEntries), c.count("keys", maxEntries)
	metadata, err := c.readMetadata(keys)
	if err != nil {
		return Header{}, err
	}
	h := Header{Metadata: metadata}
	for i := range tensors {
		t := c.readTensor()
		if c.err != nil {
			return Header{}, fmt.Errorf("%w, in the entry of tensor %d %q", c.err, i, t.Name)
		}
		h.Tensors = append(h.Tensors, t)
	}
	metadata.bytes = c.read
	alignment := h.Int("general.alignment", 32)
	if err := h.Err(); err != nil {
		return Header{}, err
	}
	if alignment > maxAlignment || bits.OnesCount(uint(alignment)) != 1 {
		return Header{}, fmt.Errorf("general.alignment is %d, which is no power of two up to %d", alignment, maxAlignment)
	}
	return h, placeTensors(h.Tensors, int64(c.at), int64(alignment), size)
}

// placeTensors makes the offsets count from the start of the file.
func placeTensors(tensors []Tensor, headerEnd, alignment, size int64) error {
	slices.SortStableFunc(tensors, func(a, b Tensor) int { return cmp.Compare(a.Offset, b.Offset) })
	start, names := (headerEnd+alignment-1)/alignment*alignment, map[string]bool{}
	for i := range tensors {
		t := &tensors[i]
		switch {
		case names[t.Name]:
			return fmt.Errorf("it has tensor %q twice", t.Name)
		case t.Offset < 0 || t.Offset%alignment != 0:
			return fmt.Errorf("tensor %q has offset %d, which is no multiple of %d", t.Name, t.Offset, alignment)
		case t.Offset > size-start-t.Size:
			return fmt.Errorf("it is cut short at %d bytes, before the end of tensor %q", size, t.Name)
		case i > 0 && start+t.Offset < tensors[i-1].Offset+tensors[i-1].Size:
			return fmt.Errorf("tensors %q and %q overlap", tensors[i-1].Name, t.Name)
		}
		names[t.Name] = true
		t.Offset += start
	}
	return nil
}

// cursor walks through a header, whose length is not known beforehand. After
// the first error it yields zeros.
type cursor struct {
	file io.ReaderAt
	size int64
	read []byte // from the start of the file
	at   int
	err  error
}

func (c *cursor) fail(format string, args ...any) {
	if c.err == nil {
		c.err = fmt.Errorf(format, args...)
	}
}

// take returns the next n bytes, or nil.
func (c *cursor) take(n uint64) []byte {
	if c.err == nil && n > uint64(len(c.read)-c.at) {
		c.readAhead(n)
	}
	if c.err != nil {
		return nil
	}
	c.at += int(n)
	return c.read[c.at-int(n) : c.at]
}

func (c *cursor) readAhead(n uint64) {
	switch have := len(c.read); {
	case n > uint64(c.size)-uint64(c.at):
		c.fail("it is cut short at %d bytes", c.size)
	case n > uint64(maxHeaderBytes-c.at):
		c.fail("its header is longer than %d bytes", maxHeaderBytes)
	default:
		length := int(min(int64(max(c.at+int(n), 4*have, 64<<10)), c.size, maxHeaderBytes))
		c.read = slices.Grow(c.read, length-have)[:length]
		if got, err := c.file.ReadAt(c.read[have:], int64(have)); got < length-have {
			c.err = err
		}
	}
}

func (c *cursor) uint(bytes int) uint64 { return littleEndian(c.take(uint64(bytes))) }

func littleEndian(b []byte) uint64 {
	var wide [8]byte
	copy(wide[:], b)
	return binary.LittleEndian.Uint64(wide[:])
}

func (c *cursor) count(what string, most uint64) int {
	n := c.uint(8)
	if n > most {
		c.fail("it claims %d %s, and the limit is %d", n, what, most)
		return 0
	}
	return int(n)
}

func (c *cursor) name() string {
	return string(c.take(uint64(c.count("bytes in a name", maxNameBytes))))
}

func (c *cursor) readMagic() error {
	magic, version := string(c.take(4)), uint32(c.uint(4))
	switch {
	case c.err != nil:
		return c.err
	case magic == "vers":
		return errors.New("it is a Git LFS pointer, which `git lfs pull` replaces with the weights")
	case magic != "GGUF":
		return errors.New("it does not begin like a GGUF file")
	case version != 2 && version != 3:
		return fmt.Errorf("it has GGUF version %d, and only little-endian versions 2 and 3 are supported", version)
	}
	return nil
}

func (c *cursor) readTensor() Tensor {
	t := Tensor{Name: c.name()}
	dimensions := c.uint(4)
	if dimensions < 1 || dimensions > maxDimensions {
		c.fail("it claims %d dimensions", dimensions)
		return t
	}
	values := uint64(1)
	t.Shape = make([]int, dimensions)
	for i := range slices.Backward(t.Shape) {
		n := c.uint(8)
		if n < 1 || n > maxValues/values {
			c.fail("it claims a dimension of %d", n)
			return t
		}
		t.Shape[i], values = int(n), values*n
	}
	t.Type, t.Offset = Type(c.uint(4)), int64(c.uint(8))
	if block, known := blocks[t.Type]; known {
		if row := t.Shape[dimensions-1]; row%block.values != 0 {
			c.fail("a row of %d values is not whole blocks of %s, which hold %d", row, t.Type, block.values)
		}
		t.Size = int64(values) / int64(block.values) * int64(block.bytes)
	}
	return t
}
