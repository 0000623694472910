package model

import (
	"io"
	"slices"

	"baton/internal/device"
)

// sliceOutputs narrows a weight to some of its outputs, so that the rest are never read.
func sliceOutputs(source device.Source, span Span) device.Source {
	axis, size := 0, int64(source.DType.Size())
	if source.Transposed {
		axis = 1
	}
	whole := source.Shape[axis]
	if span.Len() == whole {
		return source
	}
	source.Shape = slices.Clone(source.Shape)
	source.Shape[axis] = span.Len()
	if source.Transposed {
		source.Data = columnReader{source.Data, int64(span.From) * size, int64(span.Len()) * size, int64(whole) * size}
		return source
	}
	if len(source.Shape) == 2 {
		size = int64(source.DType.Bytes(source.Shape[1]))
	}
	source.Data = io.NewSectionReader(source.Data, int64(span.From)*size, int64(span.Len())*size)
	return source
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
