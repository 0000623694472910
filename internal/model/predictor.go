package model

import (
	"cmp"

	"baton/internal/device"
	"baton/internal/model/weights"
)

// Predictor guesses the token after the next, from a target's hidden state at a position and
// the next token: MTP modules, or Eagle3. It is whole, on the target's rank 0.
//
// Its modules are the layers of its model, but are not stacked. They take turns at guessing, and each keeps KV for every row.
type Predictor struct {
	model, target *Model
	modules       []predictorModule
	reading       reading
	cost          float64

	normedResidual bool    // Eagle3's residual starts from the normed state
	normedOutput   bool    // the state that leads to a further guess has passed the last norm
	offsets        []int64 // by output, from its id to the target's; nil if they are the same

	tapped, state, joined device.Tensor
}

// predictorModule is what lies round a layer. The normed token and state are put side by side. MTP
// fuses them into its residual. Eagle3 attends from them as they are, and its residual is the state.
type predictorModule struct {
	tokenNorm, stateNorm, lastNorm norm
	fuse                           linear
}

// reading makes one state of the target's taps. Without reduce, that is the target's output after its last norm.
type reading struct {
	allNorm  norm
	tapNorms []norm
	reduce   linear
}

// load builds the layers that cfg describes, once they are known to fit, and taps the target.
func (p *Predictor) load(cfg *Config, set weights.Set, taps []int) (*Predictor, error) {
	p.cost, cfg.shape.Layers = p.target.DraftCost(cfg), len(p.modules)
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

// CacheLayout is the predictor's own KV cache, with a layer for each module.
func (p *Predictor) CacheLayout(tokensPerBlock int) device.CacheLayout {
	return p.model.CacheLayout(tokensPerBlock)
}

// Modules is how many take turns.
func (p *Predictor) Modules() int { return len(p.modules) }

// Homes is that of the target's layout.
func (p *Predictor) Homes() int { return p.target.Shard.Homes() }

// Cost is the target's DraftCost of a guess.
func (p *Predictor) Cost() float64 { return p.cost }

// DraftCost is the weights that a whole drafter reads for a token, as a share of those that a rank of m does.
func (m *Model) DraftCost(drafter *Config) float64 {
	return drafter.ActiveWeights(1) * float64(m.Shard.Tensor) / m.Config.ActiveWeights(1)
}

// Follow runs a batch whose row i has the state of row rows[i] of the target's last batch, and the token that came after that.
func (p *Predictor) Follow(b *Batch, rows []int32, cache device.Cache, out []device.Token) {
	dev, tapped := p.Device(), p.tapped.RowRange(0, len(rows))
	dev.Gather(tapped, p.target.taps.values, rows)
	p.reading.apply(p.target, p.state.RowRange(0, len(rows)), tapped)
	p.run(0, b, cache, out)
}

func (r *reading) apply(target *Model, state, tapped device.Tensor) {
	dev := target.Device
	if r.reduce.weight.Handle == 0 {
		target.norm.apply(dev, state, tapped)
		return
	}
	if r.allNorm.exists() {
		r.allNorm.apply(dev, tapped, tapped)
	}
	for i := range r.tapNorms {
		tap := tapped.ColRange(i*state.Cols, (i+1)*state.Cols)
		r.tapNorms[i].apply(dev, tap, tap)
	}
	r.reduce.apply(dev, state, tapped)
}

// Extend is Follow from the predictor's own states, for drafts that have depth tokens so far.
// Its rows count among the SampleRows of the predictor's last batch.
func (p *Predictor) Extend(depth int, b *Batch, rows []int32, cache device.Cache, out []device.Token) {
	dev, state := p.Device(), p.state.RowRange(0, len(rows))
	if dev.Gather(state, p.model.sampled, rows); p.normedOutput {
		p.modules[(depth-1)%len(p.modules)].lastNorm.apply(dev, state, state)
	}
	p.run(depth%len(p.modules), b, cache, out)
}

// run stores the rows in every module's KV, and lets the one whose turn it is guess.
func (p *Predictor) run(turn int, b *Batch, cache device.Cache, out []device.Token) {
	m := p.model
	for i := range p.modules {
		if i != turn || len(out) == 0 {
			_, input := p.enter(i, b)
			m.layers[i].attention.remember(input, m, b, cache, i)
		}
	}
	if len(out) == 0 {
		return
	}
	x, input := p.enter(turn, b)
	m.layers[turn].attention.addFrom(x, input, m, b, cache, turn)
	sampled := m.keepSampled(x, b)
	m.layers[turn].feedForward.addTo(sampled, m)
	m.sample(out, sampled, &p.modules[turn].lastNorm, b.Sampling)
	for i := 0; i < len(out) && p.offsets != nil; i++ {
		out[i].ID += int32(p.offsets[out[i].ID])
	}
}

// enter gives a module's residual, and the input of its attention.
func (p *Predictor) enter(index int, b *Batch) (x, input device.Tensor) {
	m, dev, module := p.model, p.Device(), &p.modules[index]
	state, joined := p.state.RowRange(0, len(b.Tokens)), p.joined.RowRange(0, len(b.Tokens))
	token, normedState := joined.ColRange(0, state.Cols), joined.ColRange(state.Cols, joined.Cols)
	dev.Embed(token, m.tokens, b.Tokens)
	module.tokenNorm.apply(dev, token, token)
	module.stateNorm.apply(dev, normedState, state)
	if module.fuse.weight.Handle == 0 {
		if p.normedResidual {
			module.stateNorm.apply(dev, state, state)
		}
		return state, joined
	}
	x, input = m.residual.RowRange(0, state.Rows), m.scratch.normed.RowRange(0, state.Rows)
	module.fuse.apply(dev, x, joined)
	m.layers[index].attention.norm.apply(dev, input, x)
	return x, input
}
