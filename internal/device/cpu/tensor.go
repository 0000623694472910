package cpu

import (
	"fmt"

	"baton/internal/device"
	"baton/internal/device/cpu/kernel"
)

// view is a device.Tensor with its handle resolved and its bounds checked.
type view struct {
	values             []float32
	rows, cols, stride int
}

func (v *view) row(i int) []float32 { return v.values[i*v.stride:][:v.cols] }

// NewTensor implements device.Device. The tensor's Stride may exceed cols.
func (d *Device) NewTensor(rows, cols int) (device.Tensor, error) {
	stride := paddedStride(cols)
	bytes, err := d.memory.allocate(rows, stride, 4)
	if err != nil {
		return device.Tensor{}, fmt.Errorf("make a tensor of %d by %d: %w", rows, cols, err)
	}
	return device.Tensor{Handle: d.addFloats(bytes), Rows: rows, Cols: cols, Stride: stride}, nil
}

// paddedStride is an odd number of cache lines, so that the rows of a tile,
// which kernels read in place, fall in different sets of the cache.
func paddedStride(cols int) int {
	const line = cacheLine / 4
	if cols < 1 {
		return 0
	}
	return (ceilDiv(cols, line) | 1) * line
}

func (d *Device) addFloats(bytes []byte) device.Handle {
	d.floats = append(d.floats, kernel.View[float32](bytes))
	return device.Handle(len(d.floats))
}

// Row is the memory of row i of t, to read or write until Close.
func (d *Device) Row(t device.Tensor, i int) []float32 {
	v := d.view(t.RowRange(i, i+1))
	return v.row(0)
}

func (d *Device) view(t device.Tensor) view {
	require(t.Rows >= 0 && t.Cols > 0 && t.Cols <= t.Stride, "a tensor has an impossible shape")
	v := view{rows: t.Rows, cols: t.Cols, stride: t.Stride}
	if t.Rows > 0 {
		v.values = d.floats[t.Handle-1][t.Offset:][:(t.Rows-1)*t.Stride+t.Cols]
	}
	return v
}

// vector is nil for the zero Vector.
func (d *Device) vector(v device.Vector) []float32 {
	if v.Handle == 0 {
		return nil
	}
	return d.floats[v.Handle-1][:v.Len]
}

// Gather implements device.Device.
func (d *Device) Gather(dst, src device.Tensor, rows []int32) {
	require(dst.Rows == len(rows) && dst.Cols == src.Cols, "Gather: shapes differ")
	to, from := d.view(dst), d.view(src)
	for i, row := range rows {
		copy(to.row(i), from.row(int(row)))
	}
}

// Export implements device.Device.
func (d *Device) Export(dst []byte, src device.Tensor) {
	from, flat := d.view(src), kernel.View[float32](dst)
	for i := range from.rows {
		copy(flat[i*from.cols:][:from.cols], from.row(i))
	}
}

// Import implements device.Device.
func (d *Device) Import(dst device.Tensor, src []byte) {
	to, flat := d.view(dst), kernel.View[float32](src)
	for i := range to.rows {
		copy(to.row(i), flat[i*to.cols:][:to.cols])
	}
}
