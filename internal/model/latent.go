package model

import "baton/internal/device"

// latentShape is the sizes of multi-head latent attention (MLA).
type latentShape struct {
	Rank      int // of the latent, from which every head's key and value follow
	QueryRank int // 0 if queries are not compressed
	Still     int // values of a query or key that do not turn
	Turning   int // and those that do, which all heads' keys share
	Value     int
}

// latentHeads is MLA in its absorbed form. Keys and values are never expanded: each query is
// taken into the latent's space, attends there to one shared head, and the result is taken back.
type latentHeads struct {
	compressQuery linear
	queryNorm     norm
	query         linear
	latent        linear // and after it the key's turning values
	latentNorm    norm
	keys, values  device.Stack // by head
	rope          device.Rope
	ropeScale     []float32 // a lone factor for the products of the turning values
	scale         float32
}

// loadHeads takes the two halves of each of the shard's heads from the matrix that would expand the latent.
func (h *latentHeads) loadHeads(l *loader, expand string) {
	s := l.shape.Latent
	width := s.Still + s.Value
	all := module(expand, l.shape.Heads*width)
	h.keys = l.stack(l.shard.heads, func(head int) linear {
		return l.whole(s.Still, false, all.slice(Span{0, s.Still}.plus(head*width)).backwards(s.Rank))
	})
	h.values = l.stack(l.shard.heads, func(head int) linear {
		return l.whole(s.Rank, false, all.slice(Span{s.Still, width}.plus(head*width)))
	})
}

// queries is linear for a part that gives the queries of every head.
func (l *loader) queries(in int, p part) linear {
	if l.shard.AttentionDP {
		return l.linear(in, false, p)
	}
	return l.linearOf(in, false, []Span{l.shard.heads.times(p.out / l.shape.Heads)}, p)
}

func (h *latentHeads) project(qkv, x device.Tensor, m *Model) {
	latentAt := qkv.Cols - h.latent.weight.Out
	h.latent.apply(m.Device, qkv.ColRange(latentAt, qkv.Cols), x)
	if h.queryNorm.exists() {
		compressed := m.scratch.compressed.RowRange(0, x.Rows)
		h.compressQuery.applySplit(m, compressed, x)
		h.queryNorm.apply(m.Device, compressed, compressed)
		x = compressed
	}
	m.projectHeads(qkv.ColRange(0, latentAt), x, &h.query)
}

func (h *latentHeads) attend(dst, qkv device.Tensor, m *Model, b *Batch, cache device.Cache, index int) {
	dev, latentAt := m.Device, qkv.Cols-h.latent.weight.Out
	q, key := qkv.ColRange(0, latentAt), qkv.ColRange(latentAt, qkv.Cols)
	absorbed, mixed := m.scratch.absorbed.RowRange(0, q.Rows), m.scratch.mixed.RowRange(0, q.Rows)

	h.keep(key, m, b, cache, index)
	dev.MatMulHeads(absorbed, q, h.keys)
	dev.Rotate(absorbed, h.rope, b.Positions)
	dev.Attend(mixed, absorbed, cache, index, b.Segments, h.scale)
	dev.MatMulHeads(dst, mixed, h.values)
}

func (h *latentHeads) remember(qkv, x device.Tensor, m *Model, b *Batch, cache device.Cache, index int) {
	key := qkv.ColRange(qkv.Cols-h.latent.weight.Out, qkv.Cols)
	h.latent.apply(m.Device, key, x)
	h.keep(key, m, b, cache, index)
}

// keep readies the latent and the turning values after it, and stores them.
func (h *latentHeads) keep(key device.Tensor, m *Model, b *Batch, cache device.Cache, index int) {
	dev, latent := m.Device, key.ColRange(0, h.values.In)
	h.latentNorm.apply(dev, latent, latent)
	dev.Rotate(key, h.rope, b.Positions)
	dev.Scale(key.ColRange(latent.Cols, key.Cols), h.ropeScale)
	m.store(cache, index, key, device.Tensor{}, b)
}
