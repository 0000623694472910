package model

import (
	"io"
	"slices"

	"baton/internal/device"
)

// outputAxis is the dimension of a weight that counts its outputs, and the bytes between one output and the next.
func outputAxis(source device.Source) (axis int, stride int64) {
	switch {
	case source.Transposed:
		return 1, int64(source.DType.Size())
	case len(source.Shape) == 2:
		return 0, int64(source.DType.Bytes(source.Shape[1]))
	}
	return 0, int64(source.DType.Size())
}

// sliceOutputs narrows a weight to some of its outputs, so that the rest are never read.
func sliceOutputs(source device.Source, span Span) device.Source {
	axis, size := outputAxis(source)
	whole := source.Shape[axis]
	if span.Len() == whole {
		return source
	}
	source.Shape = slices.Clone(source.Shape)
	source.Shape[axis] = span.Len()
	if source.Transposed {
		source.Data = columnReader{source.Data, int64(span.From) * size, int64(span.Len()) * size, int64(whole) * size}
	} else {
		source.Data = io.NewSectionReader(source.Data, int64(span.From)*size, int64(span.Len())*size)
	}
	return source
}

// pickOutputs is a weight of count outputs, of which output i is stored(i) of source.
func pickOutputs(source device.Source, count int, stored func(int) int) device.Source {
	axis, size := outputAxis(source)
	source.Data = pickReader{source.Data, int(size), count, source.Shape[axis], stored}
	source.Shape = slices.Clone(source.Shape)
	source.Shape[axis] = count
	return source
}

// pickReader reads lines of count items, each picked from a stored line. Only a transposed weight has several lines.
type pickReader struct {
	lines                         io.ReaderAt
	itemBytes, count, storedCount int
	stored                        func(int) int
}

func (r pickReader) ReadAt(p []byte, offset int64) (done int, err error) {
	var run []byte // of stored items, which covers all that are wanted of one line
	for lineBytes := r.count * r.itemBytes; done < len(p); {
		line, at := (int(offset)+done)/lineBytes, (int(offset)+done)%lineBytes
		piece := p[done:min(len(p), done+lineBytes-at)]
		first, last := r.storedCount, 0
		for i := at / r.itemBytes; i*r.itemBytes < at+len(piece); i++ {
			first, last = min(first, r.stored(i)), max(last, r.stored(i))
		}
		size := (last + 1 - first) * r.itemBytes
		run = slices.Grow(run[:0], size)[:size]
		if n, err := r.lines.ReadAt(run, int64((line*r.storedCount+first)*r.itemBytes)); n < size {
			return done, err
		}
		for i, skip := at/r.itemBytes, at%r.itemBytes; len(piece) > 0; i, skip = i+1, 0 {
			n := copy(piece, run[(r.stored(i)-first)*r.itemBytes:][skip:r.itemBytes])
			piece, done = piece[n:], done+n
		}
	}
	return done, nil
}

// columnReader reads the same bytes of each row, as if there were no others.
type columnReader struct {
	rows                io.ReaderAt
	skip, width, stride int64
}

func (c columnReader) ReadAt(p []byte, offset int64) (done int, err error) {
	for done < len(p) {
		row, column := (offset+int64(done))/c.width, (offset+int64(done))%c.width
		piece := p[done:min(len(p), done+int(c.width-column))]
		n, err := c.rows.ReadAt(piece, row*c.stride+c.skip+column)
		if done += n; n < len(piece) {
			return done, err
		}
	}
	return done, nil
}
