package model

import "iter"

// Span is the numbers from From up to, but without, To.
type Span struct{ From, To int }

// Len is how many numbers the span has.
func (s Span) Len() int { return s.To - s.From }

func (s Span) all() iter.Seq[int] {
	return func(yield func(int) bool) {
		for i := s.From; i < s.To && yield(i); {
			i++
		}
	}
}

func (s Span) times(n int) Span { return Span{s.From * n, s.To * n} }

func (s Span) plus(n int) Span { return Span{s.From + n, s.To + n} }

// evenly is one of some near-equal parts of total. Earlier parts take the remainder.
func evenly(total, parts, index int) Span {
	return Span{(total*index + parts - 1) / parts, (total*(index+1) + parts - 1) / parts}
}

// Shard is one rank's part of a model.
type Shard struct {
	Layout
	Stage, Index int
	Layers       Span
	KVHeads      Span // with more ranks than KV heads, several ranks keep the same one
	heads        Span
}

// Shard returns a rank's part under a layout that has passed CheckLayout.
func (c *Config) Shard(layout Layout, rank int) Shard {
	s := Shard{Layout: layout, heads: Span{0, c.shape.Heads}}
	s.Stage, s.Index = layout.Locate(rank)
	s.Layers = evenly(c.shape.Layers, layout.Pipeline, s.Stage)
	if len(layout.Partition) > 0 {
		s.Layers = Span{sum(layout.Partition[:s.Stage]), sum(layout.Partition[:s.Stage+1])}
	}
	if !layout.AttentionDP {
		s.heads = evenly(c.shape.Heads, layout.Tensor, s.Index)
	}
	group := c.shape.Heads / c.shape.KVHeads
	s.KVHeads = Span{s.heads.From / group, (s.heads.To + group - 1) / group}
	return s
}

// Keeps says whether the rank has the KV of the sequences at a home.
func (s *Shard) Keeps(home int) bool { return !s.AttentionDP || home == s.Index }

func (s *Shard) first() bool { return s.Stage == 0 }

func (s *Shard) last() bool { return s.Stage == s.Pipeline-1 }

// columns is the part of a product's outputs that the rank with that index computes.
func (s *Shard) columns(width, index int) Span { return columns(width, s.Tensor, index) }

// experts is those that the rank with that index has columns of.
func (s *Shard) experts(count, index int) Span {
	return evenly(count, s.expertGroups(), index/(s.Tensor/s.expertGroups()))
}

// expertColumns is columns for a product of those experts.
func (s *Shard) expertColumns(width, index int) Span {
	ranks := s.Tensor / s.expertGroups()
	return columns(width, ranks, index%ranks)
}

func columns(width, ranks, index int) Span {
	const panel = 32 // devices are fastest on whole multiples of it
	if width < 4*panel*ranks {
		return evenly(width, ranks, index)
	}
	span := evenly((width+panel-1)/panel, ranks, index).times(panel)
	return Span{span.From, min(span.To, width)}
}

func sum(numbers []int) (total int) {
	for _, n := range numbers {
		total += n
	}
	return total
}
