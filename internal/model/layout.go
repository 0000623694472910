package model

import (
	"fmt"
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

// Whole is the layout of one rank.
var Whole = Layout{Tensor: 1, Pipeline: 1}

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
