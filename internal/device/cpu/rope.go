package cpu

import (
	"errors"
	"math"
	"slices"

	"baton/internal/device"
)

// rope remembers the cosines and sines that each row of a batch last used. All
// layers of a step use the same, so no table over positions is needed.
type rope struct {
	inverseFrequencies []float32
	rows               []rotation
}

type rotation struct {
	position int32
	cos, sin []float32
}

// NewRope implements device.Device.
func (d *Device) NewRope(inverseFrequencies []float32) (device.Rope, error) {
	if len(inverseFrequencies) == 0 {
		return device.Rope{}, errors.New("make a rotary embedding: it has no frequencies")
	}
	d.ropes = append(d.ropes, &rope{inverseFrequencies: slices.Clone(inverseFrequencies)})
	return device.Rope{Handle: device.Handle(len(d.ropes)), HeadSize: 2 * len(inverseFrequencies)}, nil
}

// Rotate implements device.Device.
func (d *Device) Rotate(x device.Tensor, handle device.Rope, positions []int32) {
	r := d.ropes[handle.Handle-1]
	half := len(r.inverseFrequencies)
	require(x.Rows == len(positions) && handle.HeadSize >= 2*half && x.Cols%handle.HeadSize == 0, "Rotate: shapes differ")
	for len(r.rows) < x.Rows {
		r.rows = append(r.rows, rotation{position: 0, cos: slices.Repeat([]float32{1}, half), sin: make([]float32, half)})
	}
	d.runRows(rowOperation{do: rotateRow, dst: d.view(x), rope: r, headSize: handle.HeadSize, indexes: positions})
}

func rotateRow(j *rowJob, row int) {
	turn := &j.rope.rows[row]
	if turn.position != j.indexes[row] {
		turn.position = j.indexes[row]
		for i, frequency := range j.rope.inverseFrequencies {
			sin, cos := math.Sincos(float64(float32(float32(turn.position) * frequency)))
			turn.cos[i], turn.sin[i] = float32(cos), float32(sin)
		}
	}
	half := len(turn.cos)
	for x := j.dst.row(row); len(x) > 0; x = x[j.headSize:] {
		turning := x[j.headSize-2*half : j.headSize]
		j.kernels.Rotate(turning[:half], turning[half:], turn.cos, turn.sin)
	}
}
