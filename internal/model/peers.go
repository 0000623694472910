package model

import "baton/internal/device"

// Peers carries activations between a rank and the others. Every rank of a stage
// makes the same calls. After a failure they do nothing, and Run's caller stops it.
type Peers interface {
	// Gather takes a view for each rank of the stage, by index. This rank has
	// filled its own, and gets the rest. It returns only when all have called it.
	Gather(parts []device.Tensor)
	// Collect is Gather where only index 0 gets the rest, and only it waits.
	Collect(parts []device.Tensor)
	// Receive fills x from the previous stage, and Send gives it to the next.
	Receive(x device.Tensor)
	Send(x device.Tensor)
}

// own is the columns of x that this rank computes.
func (m *Model) own(x device.Tensor) device.Tensor {
	span := m.Shard.columns(x.Cols, m.Shard.Index)
	return x.ColRange(span.From, span.To)
}

func (m *Model) columnsByRank(x device.Tensor) []device.Tensor {
	for index := range m.parts {
		span := m.Shard.columns(x.Cols, index)
		m.parts[index] = x.ColRange(span.From, span.To)
	}
	return m.parts
}

// gatherColumns completes x, of which each rank has computed its own columns.
func (m *Model) gatherColumns(x device.Tensor) {
	if m.Shard.Tensor > 1 {
		m.peers.Gather(m.columnsByRank(x))
	}
}

// gatherHeads completes x, of which each rank has computed its own heads.
func (m *Model) gatherHeads(x device.Tensor) {
	if m.Shard.Tensor > 1 {
		width := x.Cols / m.Shard.Tensor
		for index := range m.parts {
			m.parts[index] = x.ColRange(index*width, (index+1)*width)
		}
		m.peers.Gather(m.parts)
	}
}

// gatherRows fills dst from dealt, where each rank has computed the rows that it was dealt.
func (m *Model) gatherRows(dst, dealt device.Tensor, d *deal) {
	for index, span := range d.spans {
		m.parts[index] = dealt.RowRange(span.From, span.To)
	}
	m.peers.Gather(m.parts)
	m.Device.Gather(dst, dealt, d.places)
}

// deal shares a batch's rows among the ranks of a stage, by sorting them by rank.
type deal struct {
	owners []int32 // by row; the caller fills it
	rows   []int32 // in sorted order
	places []int32 // by row, its place in that order
	spans  []Span  // by rank, its places
}

func newDeal(ranks int) deal {
	return deal{owners: make([]int32, 0, MaxRows), rows: make([]int32, 0, MaxRows), places: make([]int32, MaxRows), spans: make([]Span, ranks)}
}

func (d *deal) sort() {
	d.rows, d.places = d.rows[:0], d.places[:len(d.owners)]
	for index := range d.spans {
		from := len(d.rows)
		for row, owner := range d.owners {
			if int(owner) == index {
				d.places[row], d.rows = int32(len(d.rows)), append(d.rows, int32(row))
			}
		}
		d.spans[index] = Span{from, len(d.rows)}
	}
}

func (d *deal) rowsOf(index int) []int32 { return d.rows[d.spans[index].From:d.spans[index].To] }

// embedSplit looks each token up on the rank that has its part of the vocabulary.
func (m *Model) embedSplit(x device.Tensor, tokens []int32) {
	d, shard, vocabulary := &m.deal, &m.Shard, m.Config.Vocabulary
	d.owners, m.ids = d.owners[:0], m.ids[:0]
	for _, token := range tokens {
		owner := 0
		for int(token) >= shard.columns(vocabulary, owner).To {
			owner++
		}
		d.owners = append(d.owners, int32(owner))
	}
	d.sort()
	for _, row := range d.rowsOf(shard.Index) {
		m.ids = append(m.ids, tokens[row]-int32(shard.columns(vocabulary, shard.Index).From))
	}
	dealt, own := m.scratch.normed.RowRange(0, x.Rows), d.spans[shard.Index]
	m.Device.Embed(dealt.RowRange(own.From, own.To), m.tokens, m.ids)
	m.gatherRows(x, dealt, d)
}

// dealByHome finds the part of a batch whose KV this rank keeps under attention DP.
func (m *Model) dealByHome(b *Batch) {
	d, kept := &m.deal, &m.kept
	d.owners, kept.Segments, kept.Positions = d.owners[:0], kept.Segments[:0], kept.Positions[:0]
	for i, segment := range b.Segments {
		for range segment.Rows {
			d.owners = append(d.owners, b.Homes[i])
		}
		if m.Shard.Keeps(int(b.Homes[i])) {
			kept.Segments = append(kept.Segments, segment)
		}
	}
	d.sort()
	for _, row := range d.rowsOf(m.Shard.Index) {
		kept.Positions = append(kept.Positions, b.Positions[row])
	}
}
