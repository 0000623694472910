package model

import "baton/internal/device"

// network is a decoder's weights. A part that an architecture lacks stays zero.
type network struct {
	tokens, positions    device.Matrix
	tokenScale           []float32 // a lone factor for the embeddings
	layers               []layer
	norm                 norm
	head                 device.Matrix
	tokensName, headName string // of their modules
}

type layer struct {
	attention   attention
	feedForward feedForward
}

type linear struct {
	weight device.Matrix
	bias   device.Vector
}

func (l *linear) apply(dev device.Device, dst, x device.Tensor) { dev.MatMul(dst, x, l.weight, l.bias) }

// applySplit fills all of dst, of which this rank has the weights for its own columns.
func (l *linear) applySplit(m *Model, dst, x device.Tensor) {
	l.apply(m.Device, m.own(dst), x)
	m.gatherColumns(dst)
}

// norm is a layer norm if it has a bias, and otherwise an RMS norm.
type norm struct {
	weight, bias device.Vector
	epsilon      float32
}

func (n *norm) exists() bool { return n.weight.Handle != 0 }

func (n *norm) apply(dev device.Device, dst, x device.Tensor) {
	if n.bias.Handle != 0 {
		dev.LayerNorm(dst, x, n.weight, n.bias, n.epsilon)
	} else {
		dev.RMSNorm(dst, x, n.weight, n.epsilon)
	}
}

// output is the last product of an attention or an MLP, and the norm that Gemma has after it.
type output struct {
	linear
	norm norm
}

// addTo adds the output to the residual x. Each rank computes whole sums for its
// own columns: adding up partial sums would change the bits.
func (o *output) addTo(x, input device.Tensor, m *Model) {
	if !o.norm.exists() {
		m.Device.MatMulAdd(m.own(x), input, o.weight, o.bias)
		m.gatherColumns(x)
		return
	}
	product := m.scratch.normed.RowRange(0, x.Rows)
	o.applySplit(m, product, input)
	o.norm.apply(m.Device, product, product)
	m.Device.Add(x, product)
}

// feedForward has an MLP, or routed experts, or both: then the MLP is the expert that all rows share.
type feedForward struct {
	norm    norm
	experts *experts
	mlp     *mlp
}

func (f *feedForward) addTo(x device.Tensor, m *Model) {
	normed := m.scratch.normed.RowRange(0, x.Rows)
	f.norm.apply(m.Device, normed, x)
	if f.experts != nil {
		f.experts.addToOwnColumns(x, normed, m)
	}
	if f.mlp != nil {
		f.mlp.addTo(x, normed, m)
	} else {
		m.gatherColumns(x)
	}
}

type mlp struct {
	up   linear
	down output
	// With a gate, the first half of up's output gates the second. Without, it is GELU.
	gate *device.Activation
}

func (p *mlp) addTo(x, input device.Tensor, m *Model) {
	dev, wide := m.Device, m.scratch.up.RowRange(0, x.Rows)
	// The product starts at this rank's columns of hidden, so that the activation works in place.
	own := m.Shard.columns(p.down.weight.In, m.Shard.Index)
	hidden, up := wide.ColRange(0, p.down.weight.In), wide.ColRange(own.From, own.From+p.up.weight.Out)
	activated := up.ColRange(0, own.Len())

	p.up.apply(dev, up, input)
	if p.gate != nil {
		dev.Gate(activated, up.ColRange(activated.Cols, up.Cols), *p.gate)
	} else {
		dev.GELU(activated)
	}
	m.gatherColumns(hidden)
	p.down.addTo(x, hidden, m)
}
