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
}

type linear struct {
	weight device.Matrix
	bias   device.Vector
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

// addTo adds the attention of layer index to the residual x.
func (a *attention) addTo(x device.Tensor, dev device.Device, s *scratch, b *Batch, cache device.Cache, index int) {
	normed, qkv, attended := s.normed.RowRange(0, x.Rows), s.qkv.RowRange(0, x.Rows), s.attended.RowRange(0, x.Rows)
	keysAt := attended.Cols
	valuesAt := (keysAt + qkv.Cols) / 2
	q, k, v := qkv.ColRange(0, keysAt), qkv.ColRange(keysAt, valuesAt), qkv.ColRange(valuesAt, qkv.Cols)

	a.norm.apply(dev, normed, x)
	dev.MatMul(qkv, normed, a.qkv.weight, a.qkv.bias)
	if a.queryNorm.weight.Handle != 0 {
		a.queryNorm.apply(dev, q, q)
		a.keyNorm.apply(dev, k, k)
	}
	if a.rope.Handle != 0 {
		dev.Rotate(qkv.ColRange(0, valuesAt), a.rope, b.Positions)
	}
	dev.StoreKV(cache, index, k, v, b.Segments) // first, so that new and cached tokens are read alike
	dev.Attend(attended, q, cache, index, b.Segments, a.scale)
	dev.MatMulAdd(x, attended, a.out.weight, a.out.bias)
}

type mlp struct {
	norm     norm
	up, down linear
	gate     bool // the first half of up's output gates the second; otherwise GELU
}

func (m *mlp) addTo(x device.Tensor, dev device.Device, s *scratch) {
	normed, up := s.normed.RowRange(0, x.Rows), s.up.RowRange(0, x.Rows)
	hidden := up.ColRange(0, m.down.weight.In)

	m.norm.apply(dev, normed, x)
	dev.MatMul(up, normed, m.up.weight, m.up.bias)
	if m.gate {
		dev.SwiGLU(hidden, hidden, up.ColRange(hidden.Cols, up.Cols))
	} else {
		dev.GELU(hidden)
	}
	dev.MatMulAdd(x, hidden, m.down.weight, m.down.bias)
}
