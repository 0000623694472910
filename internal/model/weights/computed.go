package weights

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
)

// computed is the data of a tensor whose values are made as they are read. A
// value may also be a block or a row of them.
type computed struct {
	valueBytes, count int64
	// fill writes whole values to dst, from index first on.
	fill func(dst []byte, first int64) error
}

// ReadAt accepts any byte range, even one that splits a value.
func (c computed) ReadAt(p []byte, offset int64) (int, error) {
	if offset < 0 {
		return 0, fmt.Errorf("read at negative offset %d", offset)
	}
	want := min(int64(len(p)), max(c.count*c.valueBytes-offset, 0))
	var done int64
	for done < want {
		n, err := c.readSome(p[done:want], offset+done)
		if err != nil {
			return int(done), err
		}
		done += n
	}
	if done < int64(len(p)) {
		return int(done), io.EOF
	}
	return int(done), nil
}

// readSome reads either whole values or a part of one.
func (c computed) readSome(p []byte, offset int64) (int64, error) {
	first, skip := offset/c.valueBytes, offset%c.valueBytes
	if whole := int64(len(p)) / c.valueBytes * c.valueBytes; skip == 0 && whole > 0 {
		return whole, c.fill(p[:whole], first)
	}
	value := make([]byte, c.valueBytes)
	err := c.fill(value, first)
	return int64(copy(p, value[skip:])), err
}

func readFull(data io.ReaderAt, dst []byte, offset int64) error {
	n, err := data.ReadAt(dst, offset)
	if n == len(dst) {
		return nil
	}
	if errors.Is(err, io.EOF) {
		return io.ErrUnexpectedEOF
	}
	return err
}

var buffers = sync.Pool{New: func() any { return new([]byte) }}

// borrow lends a buffer with undefined contents.
func borrow(size int) (buffer []byte, release func()) {
	kept := buffers.Get().(*[]byte)
	*kept = slices.Grow((*kept)[:0], size)
	return (*kept)[:size], func() { buffers.Put(kept) }
}
