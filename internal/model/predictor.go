package model

import (
	"cmp"

	"baton/internal/device"
	"baton/internal/model/weights"
)

// Predictor is one layer that guesses the token after the next, from a target's hidden state at a
// position and the next token: an MTP module, or Eagle3. It is whole, on the target's rank 0.
type Predictor struct {
	model, target *Model

	// Eagle3 reduces its taps to one state. MTP's is the target's output, after the target's last norm.
	reduce linear
	// The normed token and state lie side by side. MTP fuses them into its residual. Eagle3 attends
	// from them as they are, and its residual is the state.
	tokenNorm, stateNorm norm
	fuse                 linear
	normedResidual       bool
	offsets              []int64 // by output, from its id to the target's; nil if they are the same

	tapped, state, joined device.Tensor
}

func (p *Predictor) isMTP() bool { return p.fuse.weight.Handle != 0 }

// load builds the layer that cfg describes, once it is known to fit, and taps the target.
func (p *Predictor) load(cfg *Config, set weights.Set, taps []int) (*Predictor, error) {
	var err error
	if p.model, err = Load(p.target.Device, cfg, set); err != nil {
		return nil, err
	}
	l, hidden := cfg.newLoader(p.target.Device, set, p.model.Shard), cfg.shape.Hidden
	p.tapped, p.state, p.joined = l.tensor(MaxRows, len(taps)*p.target.Config.shape.Hidden), l.tensor(MaxRows, hidden), l.tensor(MaxRows, 2*hidden)
	return p, cmp.Or(l.err, p.target.Tap(taps))
}

// borrow is the target's embedding or output layer. If its rank 0 has only a part, or none, it is loaded again.
func (p *Predictor) borrow(l *loader, targetSet weights.Set, output bool) device.Matrix {
	t := p.target
	table, name := t.tokens, t.tokensName
	if output {
		table, name = t.head, t.headName
	}
	if table.Out == t.Config.Vocabulary || l.err != nil {
		return table
	}
	whole := t.Config.newLoader(l.dev, targetSet, t.Config.Shard(Whole, 0))
	table = whole.table(name, output)
	l.bytes, l.err = l.bytes+whole.bytes, whole.err
	return table
}

// Device is the target's.
func (p *Predictor) Device() device.Device { return p.model.Device }

// CacheLayout is the predictor's own KV cache.
func (p *Predictor) CacheLayout(tokensPerBlock int) device.CacheLayout {
	return p.model.CacheLayout(tokensPerBlock)
}

// Homes is that of the target's layout.
func (p *Predictor) Homes() int { return p.target.Shard.Homes() }

// Cost is the target's DraftCost of a guess.
func (p *Predictor) Cost() float64 { return p.target.DraftCost(p.model.Config) }

// DraftCost is the weights that a whole drafter reads for a token, as a share of those that a rank of m does.
func (m *Model) DraftCost(drafter *Config) float64 {
	return drafter.ActiveWeights(1) * float64(m.Shard.Tensor) / m.Config.ActiveWeights(1)
}

// Follow runs a batch whose row i has the state of row rows[i] of the target's last batch, and the token that came after that.
func (p *Predictor) Follow(b *Batch, rows []int32, cache device.Cache, out []device.Token) {
	dev, tapped, state := p.Device(), p.tapped.RowRange(0, len(rows)), p.state.RowRange(0, len(rows))
	dev.Gather(tapped, p.target.taps.values, rows)
	if p.isMTP() {
		p.target.norm.apply(dev, state, tapped)
	} else {
		p.reduce.apply(dev, state, tapped)
	}
	p.run(b, cache, out)
}

// Extend is Follow from the predictor's own states: rows counts among the SampleRows of its last batch.
func (p *Predictor) Extend(b *Batch, rows []int32, cache device.Cache, out []device.Token) {
	dev, state := p.Device(), p.state.RowRange(0, len(rows))
	if dev.Gather(state, p.model.sampled, rows); p.isMTP() {
		p.model.norm.apply(dev, state, state)
	}
	p.run(b, cache, out)
}

func (p *Predictor) run(b *Batch, cache device.Cache, out []device.Token) {
	m, dev, x := p.model, p.Device(), p.state.RowRange(0, len(b.Tokens))
	joined, layer := p.joined.RowRange(0, x.Rows), &m.layers[0]
	token, normedState := joined.ColRange(0, x.Cols), joined.ColRange(x.Cols, joined.Cols)
	dev.Embed(token, m.tokens, b.Tokens)
	p.tokenNorm.apply(dev, token, token)
	p.stateNorm.apply(dev, normedState, x)
	if p.isMTP() {
		p.fuse.apply(dev, x, joined)
		layer.attention.addTo(x, m, b, cache, 0)
	} else {
		if p.normedResidual {
			p.stateNorm.apply(dev, x, x)
		}
		layer.attention.addFrom(x, joined, m, b, cache, 0)
	}
	if sampled := m.keepSampled(x, b); sampled.Rows > 0 {
		layer.feedForward.addTo(sampled, m)
		m.sample(out, sampled, b.Sampling)
	}
	for i := 0; i < len(out) && p.offsets != nil; i++ {
		out[i].ID += int32(p.offsets[out[i].ID])
	}
}
