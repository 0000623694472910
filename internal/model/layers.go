package model

import "baton/internal/device"

// network is a decoder's weights. A part that an architecture lacks stays zero.
type network struct {
	tokens, positions device.Matrix
	layers            []layer
	norm              norm
	head              device.Matrix
}

type layer struct {
	attention attention
	mlp       mlp
}

// scratch is the activations that the layers take turns to use.
type scratch struct {
	normed, qkv, attended, up device.Tensor
	keptQKV, dealt            device.Tensor // under attention DP
}

type linear struct {
	weight device.Matrix
	bias   device.Vector
}

// addTo adds the layer's output to the residual x. Each rank computes whole sums
// for its own columns: adding up partial sums would change the bits.
func (l *linear) addTo(x, input device.Tensor, m *Model) {
	m.Device.MatMulAdd(m.own(x), input, l.weight, l.bias)
	m.gatherColumns(x)
}

// norm is a layer norm if it has a bias, and otherwise an RMS norm.
type norm struct {
	weight, bias device.Vector
	epsilon      float32
}

func (n *norm) apply(dev device.Device, dst, x device.Tensor) {
	if n.bias.Handle != 0 {
		dev.LayerNorm(dst, x, n.weight, n.bias, n.epsilon)
	} else {
		dev.RMSNorm(dst, x, n.weight, n.epsilon)
	}
}

type attention struct {
	norm               norm
	qkv, out           linear
	queryNorm, keyNorm norm
	rope               device.Rope
	scale              float32
}

// addTo adds the attention of the shard's layer index to the residual x.
func (a *attention) addTo(x device.Tensor, m *Model, b *Batch, cache device.Cache, index int) {
	dev, s := m.Device, &m.scratch
	normed, qkv, attended := s.normed.RowRange(0, x.Rows), s.qkv.RowRange(0, x.Rows), s.attended.RowRange(0, x.Rows)

	a.norm.apply(dev, normed, x)
	if m.Shard.Homes() > 1 {
		dev.MatMul(m.own(qkv), normed, a.qkv.weight, a.qkv.bias)
		m.gatherColumns(qkv)
		if own := m.deal.spans[m.Shard.Index]; own.Len() > 0 {
			kept := s.keptQKV.RowRange(0, own.Len())
			dev.Gather(kept, qkv, m.deal.rowsOf(m.Shard.Index))
			a.attend(s.dealt.RowRange(own.From, own.To), kept, m, &m.kept, cache, index)
		}
		m.gatherRows(attended, s.dealt, &m.deal)
	} else {
		dev.MatMul(qkv, normed, a.qkv.weight, a.qkv.bias)
		own := m.Shard.heads.times(cache.Layout.HeadSize)
		a.attend(attended.ColRange(own.From, own.To), qkv, m, b, cache, index)
		m.gatherHeads(attended)
	}
	a.out.addTo(x, attended, m)
}

// attend computes the heads of dst, for sequences whose KV this rank keeps.
func (a *attention) attend(dst, qkv device.Tensor, m *Model, b *Batch, cache device.Cache, index int) {
	dev, keysAt := m.Device, dst.Cols
	valuesAt := (keysAt + qkv.Cols) / 2
	q, k, v := qkv.ColRange(0, keysAt), qkv.ColRange(keysAt, valuesAt), qkv.ColRange(valuesAt, qkv.Cols)
	if a.queryNorm.weight.Handle != 0 {
		a.queryNorm.apply(dev, q, q)
		a.keyNorm.apply(dev, k, k)
	}
	if a.rope.Handle != 0 {
		dev.Rotate(qkv.ColRange(0, valuesAt), a.rope, b.Positions)
	}
	dev.StoreKV(cache, index, k, v, b.Segments) // first, so that new and cached tokens are read alike
	if m.OnStored != nil {
		m.OnStored(b.Segments, index)
	}
	dev.Attend(dst, q, cache, index, b.Segments, a.scale)
}

type mlp struct {
	norm     norm
	up, down linear
	gate     bool // the first half of up's output gates the second; otherwise GELU
}

func (p *mlp) addTo(x device.Tensor, m *Model) {
	dev, normed, wide := m.Device, m.scratch.normed.RowRange(0, x.Rows), m.scratch.up.RowRange(0, x.Rows)
	// The product starts at this rank's columns of hidden, so that the activation works in place.
	own := m.Shard.columns(p.down.weight.In, m.Shard.Index)
	hidden, up := wide.ColRange(0, p.down.weight.In), wide.ColRange(own.From, own.From+p.up.weight.Out)
	activated := up.ColRange(0, own.Len())

	p.norm.apply(dev, normed, x)
	dev.MatMul(up, normed, p.up.weight, p.up.bias)
	if p.gate {
		dev.Gate(activated, up.ColRange(activated.Cols, up.Cols), device.Activation{})
	} else {
		dev.GELU(activated)
	}
	m.gatherColumns(hidden)
	p.down.addTo(x, hidden, m)
}
