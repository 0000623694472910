package model

import (
	"slices"

	"baton/internal/device"
)

// taps keeps the residual of every row as it enters some layers, for a Predictor.
type taps struct {
	layers   []int // ascending; one past the last layer is the model's output
	values   device.Tensor
	everyRow []int32
}

// Taps is the layers that Tap was given.
func (m *Model) Taps() []int { return m.taps.layers }

// Tap makes Run keep the inputs of these layers on rank 0. Every rank must be given the same.
func (m *Model) Tap(layers []int) (err error) {
	if slices.Equal(layers, m.taps.layers) {
		return nil
	}
	m.taps = taps{layers: layers}
	for row := range int32(MaxRows) {
		m.taps.everyRow = append(m.taps.everyRow, row)
	}
	m.taps.values, err = m.Device.NewTensor(MaxRows, len(layers)*m.Config.shape.Hidden)
	return err
}

// tap keeps x if it is the input of a tapped layer.
func (m *Model) tap(layer int, x device.Tensor) {
	for i, tapped := range m.taps.layers {
		if tapped == layer && m.Shard.Index == 0 {
			m.Device.Gather(m.taps.values.RowRange(0, x.Rows).ColRange(i*x.Cols, (i+1)*x.Cols), x, m.taps.everyRow[:x.Rows])
		}
	}
}

// passTaps moves what the layers before one have kept between two pipeline stages.
func (m *Model) passTaps(move func(Peers, device.Tensor), layer, rows int) {
	if kept, _ := slices.BinarySearch(m.taps.layers, layer); kept > 0 && m.Shard.Index == 0 {
		move(m.peers, m.taps.values.RowRange(0, rows).ColRange(0, kept*m.Config.shape.Hidden))
	}
}
