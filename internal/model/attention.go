package model

import (
	"math"

	"baton/internal/device"
)

type attention struct {
	norm  norm
	heads heads
	out   output
}

// heads is the part of attention in which its kinds differ.
type heads interface {
	// project fills qkv for this rank's heads, which under attention DP are all.
	project(qkv, x device.Tensor, m *Model)
	// attend computes the heads of dst, for sequences whose KV this rank keeps.
	attend(dst, qkv device.Tensor, m *Model, b *Batch, cache device.Cache, index int)
	// remember only stores the KV of x, on a rank that has every head. qkv is scratch.
	remember(qkv, x device.Tensor, m *Model, b *Batch, cache device.Cache, index int)
}

// addTo adds the attention of the shard's layer index to the residual x.
func (a *attention) addTo(x device.Tensor, m *Model, b *Batch, cache device.Cache, index int) {
	normed := m.scratch.normed.RowRange(0, x.Rows)
	a.norm.apply(m.Device, normed, x)
	a.addFrom(x, normed, m, b, cache, index)
}

// addFrom is addTo for an input that is normed already.
func (a *attention) addFrom(x, input device.Tensor, m *Model, b *Batch, cache device.Cache, index int) {
	s := &m.scratch
	qkv, attended := s.qkv.RowRange(0, x.Rows), s.attended.RowRange(0, x.Rows)
	a.heads.project(qkv, input, m)
	if m.Shard.Homes() > 1 {
		if own := m.deal.spans[m.Shard.Index]; own.Len() > 0 {
			kept := s.keptQKV.RowRange(0, own.Len())
			m.Device.Gather(kept, qkv, m.deal.rowsOf(m.Shard.Index))
			a.heads.attend(s.dealt.RowRange(own.From, own.To), kept, m, &m.kept, cache, index)
		}
		m.gatherRows(attended, s.dealt, &m.deal)
	} else {
		own := m.Shard.heads.times(m.Config.shape.valueSize())
		a.heads.attend(attended.ColRange(own.From, own.To), qkv, m, b, cache, index)
		m.gatherHeads(attended)
	}
	a.out.addTo(x, attended, m)
}

// remember is addFrom for rows whose output nobody wants, in a model that is not split.
func (a *attention) remember(input device.Tensor, m *Model, b *Batch, cache device.Cache, index int) {
	a.heads.remember(m.scratch.qkv.RowRange(0, input.Rows), input, m, b, cache, index)
}

// projectHeads computes this rank's heads. Under attention DP it needs them all, though it has the weights of some columns.
func (m *Model) projectHeads(dst, x device.Tensor, l *linear) {
	if m.Shard.Homes() > 1 {
		l.applySplit(m, dst, x)
	} else {
		l.apply(m.Device, dst, x)
	}
}

// store comes before attending, so that new and cached tokens are read alike.
func (m *Model) store(cache device.Cache, index int, k, v device.Tensor, b *Batch) {
	m.Device.StoreKV(cache, index, k, v, b.Segments)
	if m.OnStored != nil {
		m.OnStored(b.Segments, index)
	}
}

// groupedHeads is multi-head attention, in which several query heads may share a key and a value.
type groupedHeads struct {
	qkv                linear
	queryNorm, keyNorm norm
	rope               device.Rope
	scale              float32
	sinks              device.Vector
	sharpening         sharpening
}

func (h *groupedHeads) project(qkv, x device.Tensor, m *Model) { m.projectHeads(qkv, x, &h.qkv) }

func (h *groupedHeads) attend(dst, qkv device.Tensor, m *Model, b *Batch, cache device.Cache, index int) {
	h.keep(qkv, dst.Cols, m, b, cache, index)
	m.Device.AttendWithSinks(dst, qkv.ColRange(0, dst.Cols), cache, index, b.Segments, h.scale, h.sinks)
}

func (h *groupedHeads) remember(qkv, x device.Tensor, m *Model, b *Batch, cache device.Cache, index int) {
	h.project(qkv, x, m)
	h.keep(qkv, m.Config.shape.Heads*m.Config.shape.HeadSize, m, b, cache, index)
}

// keep readies the queries and keys, and stores the keys and values.
func (h *groupedHeads) keep(qkv device.Tensor, keysAt int, m *Model, b *Batch, cache device.Cache, index int) {
	dev, valuesAt := m.Device, (keysAt+qkv.Cols)/2
	q, k, v := qkv.ColRange(0, keysAt), qkv.ColRange(keysAt, valuesAt), qkv.ColRange(valuesAt, qkv.Cols)
	if h.queryNorm.exists() {
		h.queryNorm.apply(dev, q, q)
		h.keyNorm.apply(dev, k, k)
	}
	if h.rope.Handle != 0 {
		dev.Rotate(qkv.ColRange(0, valuesAt), h.rope, b.Positions)
	}
	if h.sharpening.period > 0 {
		dev.Scale(q, h.sharpening.factors(m.scratch.factors[:0], b.Positions))
	}
	m.store(cache, index, k, v, b)
}

// sharpening makes queries grow with the logarithm of their position, which keeps attention from flattening in long sequences.
type sharpening struct {
	period   int
	strength float64
}

func (s sharpening) factors(dst []float32, positions []int32) []float32 {
	for _, position := range positions {
		periods := (int(position) + 1) / s.period
		dst = append(dst, 1+float32(math.Log1p(float64(periods))*s.strength))
	}
	return dst
}
