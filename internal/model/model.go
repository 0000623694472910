// Package model turns a checkpoint into a forward pass on a device. It leaves
// the arithmetic to the device, and the choice of rows and blocks to the engine.
package model

import (
	"cmp"
	"slices"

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
	Homes     []int32 // by segment: under attention DP, the index of the ranks that keep its KV
	Copies    []Copy  // made in order, before any row is computed

	SampleRows []int32           // the rows that yield tokens
	Sampling   []device.Sampling // one for each of SampleRows, and after it any with SameRow
}

// Copy gives one block of a home's KV cache the contents of another.
type Copy struct{ Home, From, To int32 }

// Model is one shard of a network, loaded on a device. One goroutine runs it.
type Model struct {
	Config *Config
	Device device.Device
	Shard  Shard
	// OnStored, if set, hears that this rank has stored the KV of segments in a layer of its cache.
	OnStored func(segments []device.Segment, layer int)

	network
	scratch                   scratch
	residual, sampled, logits device.Tensor
	taps                      taps

	peers Peers
	parts []device.Tensor // by index, of a gather
	deal  deal
	ids   []int32 // of the tokens that this rank embeds
	kept  Batch   // the positions and segments of the rows that it attends to
}

// Load puts the weights that cfg calls for on dev.
func Load(dev device.Device, cfg *Config, set weights.Set) (*Model, error) {
	return LoadShard(dev, cfg, set, cfg.Shard(Whole, 0), nil)
}

// LoadShard is Load for one rank of several, which reads only its own weights.
func LoadShard(dev device.Device, cfg *Config, set weights.Set, shard Shard, peers Peers) (*Model, error) {
	return LoadPacked(dev, cfg, set, shard, peers, nil)
}

// LoadPacked is LoadShard for a caller that has packed the shard's Matrices, and keeps them for as long as dev is open.
func LoadPacked(dev device.Device, cfg *Config, set weights.Set, shard Shard, peers Peers, packed [][]byte) (*Model, error) {
	bytes, measuring := cfg.WeightBytes(set, shard)
	free, err := dev.FreeBytes()
	if err := cmp.Or(measuring, err, CheckFit(bytes, free)); err != nil {
		return nil, err
	}
	l := cfg.newLoader(dev, set, shard)
	l.packed = packed
	m := &Model{
		Config: cfg, Device: dev, Shard: shard, network: cfg.build(l),
		peers: peers, parts: make([]device.Tensor, shard.Tensor), deal: newDeal(shard.Tensor), ids: make([]int32, 0, MaxRows),
	}
	if m.makeActivations(l); l.err != nil {
		return nil, l.err
	}
	return m, nil
}

func (m *Model) makeActivations(l *loader) {
	s := m.Config.shape
	m.scratch = l.scratch()
	m.residual = l.tensor(MaxRows, s.Hidden)
	m.sampled = l.tensor(MaxRows, s.Hidden)
	m.logits = l.tensor(logitRows, s.Vocabulary)
}

// Matrices lists the parts of each matrix of a shard, without reading them.
func (c *Config) Matrices(set weights.Set, shard Shard) ([][]device.Source, error) {
	listed := c.newLoader(nil, set, shard)
	c.build(listed)
	return listed.matrices, listed.err
}

// CacheLayout is the KV cache of the whole model.
func (m *Model) CacheLayout(tokensPerBlock int) device.CacheLayout {
	return m.Config.CacheLayout(m.Config.Shard(Whole, 0), tokensPerBlock)
}

// CacheLayout is the KV cache that a shard needs.
func (c *Config) CacheLayout(shard Shard, tokensPerBlock int) device.CacheLayout {
	return device.CacheLayout{
		FirstLayer: shard.Layers.From, Layers: shard.Layers.Len(), Windows: c.shape.Windows,
		Heads: shard.KVHeads.Len(), HeadSize: c.shape.HeadSize, LatentSize: c.shape.Latent.Rank, TokensPerBlock: tokensPerBlock,
	}
}

// Run stores the batch's KV in cache and fills out with a token for each of its
// Sampling. It calls proceed after each layer, and gives up if that says no.
//
// Every rank runs every batch, and only rank 0 needs Sampling. Once it has
// returned there, all ranks are done with the batch's blocks.
func (m *Model) Run(b *Batch, cache device.Cache, out []device.Token, proceed func() bool) {
	for _, c := range b.Copies {
		if m.Shard.Keeps(int(c.Home)) {
			m.Device.CopyBlock(cache, c.To, c.From)
		}
	}
	x := m.residual.RowRange(0, len(b.Tokens))
	if !m.Shard.first() {
		m.peers.Receive(x)
		m.passTaps(Peers.Receive, m.Shard.Layers.From, x.Rows)
	}
	if x.Rows == 0 {
		m.gatherColumns(x) // only to wait for the other ranks' copies
	} else if x = m.forward(x, b, cache, proceed); x.Rows == 0 {
		return
	}
	if m.Shard.last() {
		m.sample(out, x, &m.norm, b.Sampling)
	} else {
		m.peers.Send(x)
		m.passTaps(Peers.Send, m.Shard.Layers.To, x.Rows)
	}
}

// forward runs the shard's layers, and returns the rows that are still wanted.
func (m *Model) forward(x device.Tensor, b *Batch, cache device.Cache, proceed func() bool) device.Tensor {
	if m.Shard.first() {
		m.embed(x, b)
	}
	if m.Shard.Homes() > 1 {
		m.dealByHome(b)
	}
	tapsOutput := m.Shard.last() && slices.Contains(m.taps.layers, m.Shard.Layers.To)
	for i := range m.layers {
		m.tap(m.Shard.Layers.From+i, x)
		m.layers[i].attention.addTo(x, m, b, cache, i)
		if i == len(m.layers)-1 && m.Shard.last() && !tapsOutput {
			// All KV is stored now, so only the rows that are sampled still matter.
			if x = m.keepSampled(x, b); x.Rows == 0 {
				return x
			}
		}
		m.layers[i].feedForward.addTo(x, m)
		if !proceed() {
			return device.Tensor{}
		}
	}
	if tapsOutput {
		m.tap(m.Shard.Layers.To, x)
		return m.keepSampled(x, b)
	}
	return x
}

func (m *Model) keepSampled(x device.Tensor, b *Batch) device.Tensor {
	sampled := m.sampled.RowRange(0, len(b.SampleRows))
	m.Device.Gather(sampled, x, b.SampleRows)
	return sampled
}

func (m *Model) embed(x device.Tensor, b *Batch) {
	if m.Shard.Tensor > 1 {
		m.embedSplit(x, b.Tokens)
	} else {
		m.Device.Embed(x, m.tokens, b.Tokens)
	}
	if m.tokenScale != nil {
		m.Device.Scale(x, m.tokenScale)
	}
	if m.positions.Handle != 0 {
		positions := m.scratch.normed.RowRange(0, x.Rows)
		m.Device.Embed(positions, m.positions, b.Positions)
		m.Device.Add(x, positions)
	}
}

func (m *Model) sample(out []device.Token, x device.Tensor, last *norm, how []device.Sampling) {
	normed := m.scratch.normed.RowRange(0, x.Rows)
	last.apply(m.Device, normed, x)
	for from := 0; from < x.Rows; from += logitRows {
		to := min(from+logitRows, x.Rows)
		logits := m.logits.RowRange(0, to-from)
		m.Device.MatMul(m.own(logits), normed.RowRange(from, to), m.head, device.Vector{})
		if m.Shard.Tensor > 1 {
			m.peers.Collect(m.columnsByRank(logits))
		}
		if m.Shard.Index > 0 {
			continue
		}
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
