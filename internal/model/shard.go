package model

import (
	"fmt"
	"iter"
	"slices"
	"strconv"
	"strings"
)

// Layout is how a model is split among ranks. It never changes a bit of any result.
type Layout struct {
	Tensor   int // ranks that share each layer
	Pipeline int // stages
	// Partition is the layers of each stage. Without it they are divided evenly.
	Partition []int
	// AttentionDP gives a rank all heads of some sequences, instead of some heads of all.
	AttentionDP bool
	// ExpertGroups, which divides Tensor, is among how many groups of ranks a layer's experts
	// are dealt. The ranks of a group split its experts by columns. 0 is 1.
	ExpertGroups int
}

// Whole is the layout of one rank.
var Whole = Layout{Tensor: 1, Pipeline: 1}

// Ranks is the number of ranks.
func (l Layout) Ranks() int { return l.Tensor * l.Pipeline }

// Homes is the number of separate KV caches that sequences are placed in.
func (l Layout) Homes() int {
	if l.AttentionDP {
		return l.Tensor
	}
	return 1
}

func (l Layout) expertGroups() int { return max(l.ExpertGroups, 1) }

// Locate returns a rank's stage, and its index among that stage's ranks. Ranks
// count from the last stage, so that rank 0, which makes the plans, also samples:
// neither logits nor sampling options then travel between stages.
func (l Layout) Locate(rank int) (stage, index int) {
	return l.Pipeline - 1 - rank/l.Tensor, rank % l.Tensor
}

// RankAt is the inverse of Locate.
func (l Layout) RankAt(stage, index int) int { return (l.Pipeline-1-stage)*l.Tensor + index }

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

// HasExperts says whether Layout.ExpertGroups means anything to the model.
func (c *Config) HasExperts() bool { return c.shape.Routing.Experts > 0 }

// CheckLayout refuses a layout that the model cannot take, and names those that it can.
func (c *Config) CheckLayout(l Layout) error {
	s := c.shape
	narrowest := min(s.Hidden, s.MLP, s.Vocabulary, s.Heads*s.valueSize())
	for _, width := range []int{s.ExpertMLP, s.SharedMLP, s.Latent.QueryRank, s.Heads * (s.Latent.Still + s.Latent.Turning)} {
		if width > 0 {
			narrowest = min(narrowest, width)
		}
	}
	switch sizes := s.tensorSizes(narrowest); {
	case !l.AttentionDP && !slices.Contains(sizes, l.Tensor):
		return fmt.Errorf("tensor_parallel_size is %d, but the model's %d attention heads and %d KV heads cannot be divided among that many ranks: use %s, or set enable_attention_dp",
			l.Tensor, s.Heads, s.KVHeads, listSizes(sizes))
	case l.Tensor > narrowest:
		return fmt.Errorf("tensor_parallel_size is %d, but the model's narrowest layer has %d columns: use 1 to %d", l.Tensor, narrowest, narrowest)
	case c.HasExperts() && l.ExpertGroups > s.Routing.Experts:
		return fmt.Errorf("moe_expert_parallel_size is %d, but the model has %d experts: use 1 to %d", l.ExpertGroups, s.Routing.Experts, s.Routing.Experts)
	case l.Pipeline > s.Layers:
		return fmt.Errorf("pipeline_parallel_size is %d, but the model has %d layers: use 1 to %d", l.Pipeline, s.Layers, s.Layers)
	case len(l.Partition) > 0 && (sum(l.Partition) != s.Layers || slices.Max(l.Partition) > s.Layers):
		return fmt.Errorf("pp_partition is %v, but the model has %d layers: give %d numbers that add up to %d", l.Partition, s.Layers, l.Pipeline, s.Layers)
	}
	return nil
}

// tensorSizes lists the numbers of ranks that get equally many heads, and whole KV heads or one.
func (s *shape) tensorSizes(most int) (sizes []int) {
	for n := 1; n <= min(s.Heads, most); n++ {
		if s.Heads%n == 0 && (s.KVHeads%n == 0 || n%s.KVHeads == 0) {
			sizes = append(sizes, n)
		}
	}
	return sizes
}

func listSizes(sizes []int) string {
	words := make([]string, len(sizes))
	for i, size := range sizes {
		words[i] = strconv.Itoa(size)
	}
	if last := len(words) - 1; last > 0 {
		return strings.Join(words[:last], ", ") + " or " + words[last]
	}
	return words[0]
}

func sum(numbers []int) (total int) {
	for _, n := range numbers {
		total += n
	}
	return total
}
