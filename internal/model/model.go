// Package model turns a checkpoint into a forward pass on a device. It leaves
// the arithmetic to the device, and the choice of rows and blocks to the engine.
package model

import (
	"cmp"
	"fmt"

	"baton/internal/device"
	"baton/internal/model/weights"
)

// MaxRows is the most rows in a batch. It bounds activation memory, and how long
// a request that arrives during a step waits for the next.
const MaxRows = 512

// logitRows is how many rows of logits exist at once; each is as wide as the vocabulary.
const logitRows = 32

// Batch is the flat description of one step. Prefill and decode look alike: a
// row is a token at a position of some sequence.
type Batch struct {
	Tokens    []int32
	Positions []int32
	Segments  []device.Segment

	SampleRows []int32           // the rows that yield tokens
	Sampling   []device.Sampling // one for each of SampleRows, and after it any with SameRow
}

// Model is a network loaded on a device. One goroutine runs it.
type Model struct {
	Config *Config
	Device device.Device

	network
	scratch                   scratch
	residual, sampled, logits device.Tensor
}

// Load puts the weights that cfg calls for on dev.
func Load(dev device.Device, cfg *Config, set weights.Set) (*Model, error) {
	if err := checkFit(dev, cfg, set); err != nil {
		return nil, err
	}
	l := &loader{dev: dev, set: set}
	m := &Model{Config: cfg, Device: dev, network: cfg.build(l)}
	first, hidden := &m.layers[0], cfg.shape.Hidden
	m.scratch = scratch{
		normed:   l.tensor(MaxRows, hidden),
		qkv:      l.tensor(MaxRows, first.attention.qkv.weight.Out),
		attended: l.tensor(MaxRows, first.attention.out.weight.In),
		up:       l.tensor(MaxRows, first.mlp.up.weight.Out),
	}
	m.residual = l.tensor(MaxRows, hidden)
	m.sampled = l.tensor(MaxRows, hidden)
	m.logits = l.tensor(logitRows, cfg.Vocabulary)
	if l.err != nil {
		return nil, l.err
	}
	return m, nil
}

// checkFit refuses a model that the system would otherwise kill halfway through loading.
func checkFit(dev device.Device, cfg *Config, set weights.Set) error {
	measured := &loader{set: set}
	cfg.build(measured)
	free, err := dev.FreeBytes()
	if err := cmp.Or(measured.err, err); err != nil {
		return err
	}
	if measured.bytes > free {
		return fmt.Errorf("the weights take %.1f GB, but only %.1f GB of memory is free: choose a smaller model, or free some memory",
			float64(measured.bytes)/1e9, float64(free)/1e9)
	}
	return nil
}

// CacheLayout is the KV cache that the model needs.
func (m *Model) CacheLayout(tokensPerBlock int) device.CacheLayout {
	s := m.Config.shape
	return device.CacheLayout{Layers: s.Layers, Heads: s.KVHeads, HeadSize: s.HeadSize, TokensPerBlock: tokensPerBlock}
}

// Run stores the batch's KV in cache and fills out with a token for each of its
// Sampling. It calls proceed after each layer, and gives up if that says no.
func (m *Model) Run(b *Batch, cache device.Cache, out []device.Token, proceed func() bool) {
	dev := m.Device
	x := m.embed(b)
	for i := range m.layers {
		m.layers[i].attention.addTo(x, dev, &m.scratch, b, cache, i)
		if i == len(m.layers)-1 {
			// All KV is stored now, so only the rows that are sampled still matter.
			if len(b.SampleRows) == 0 {
				return
			}
			sampled := m.sampled.RowRange(0, len(b.SampleRows))
			dev.Gather(sampled, x, b.SampleRows)
			x = sampled
		}
		m.layers[i].mlp.addTo(x, dev, &m.scratch)
		if !proceed() {
			return
		}
	}
	m.sample(out, x, b.Sampling)
}

func (m *Model) embed(b *Batch) device.Tensor {
	x := m.residual.RowRange(0, len(b.Tokens))
	m.Device.Embed(x, m.tokens, b.Tokens)
	if m.positions.Handle != 0 {
		positions := m.scratch.normed.RowRange(0, x.Rows)
		m.Device.Embed(positions, m.positions, b.Positions)
		m.Device.Add(x, positions)
	}
	return x
}

func (m *Model) sample(out []device.Token, x device.Tensor, how []device.Sampling) {
	normed := m.scratch.normed.RowRange(0, x.Rows)
	m.norm.apply(m.Device, normed, x)
	for from := 0; from < x.Rows; from += logitRows {
		to := min(from+logitRows, x.Rows)
		logits := m.logits.RowRange(0, to-from)
		m.Device.MatMul(logits, normed.RowRange(from, to), m.head, device.Vector{})
		count := drawsOn(logits.Rows, how)
		m.Device.Sample(out[:count], logits, how[:count])
		out, how = out[count:], how[count:]
	}
}

// drawsOn is how many of the leading samplings draw from the first rows.
func drawsOn(rows int, how []device.Sampling) int {
	for i := range how {
		if !how[i].SameRow {
			if rows--; rows < 0 {
				return i
			}
		}
	}
	return len(how)
}
