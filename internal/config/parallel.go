package config

import "reflect"

// maxRanks keeps a slip of the finger from starting processes without end.
const maxRanks = 1024

// Parallel says how a worker's model is split among processes, its ranks.
type Parallel struct {
	// TensorParallelSize is the number of ranks that share each layer.
	TensorParallelSize int `yaml:"tensor_parallel_size" range:"1,1024"`
	// PipelineParallelSize is the number of stages among which the layers are divided.
	PipelineParallelSize int `yaml:"pipeline_parallel_size" range:"1,1024"`
	// PPPartition is the number of layers in each stage; unset, they are divided evenly.
	PPPartition []int `yaml:"pp_partition" range:"1,"`
	// EnableAttentionDP gives each tensor-parallel rank the KV of whole requests, instead of some heads of all.
	EnableAttentionDP bool `yaml:"enable_attention_dp"`
	// MoEExpertParallelSize is the number of groups among which a layer's experts are divided; 0 or -1 leaves it to the other size.
	// Use [Parallel.ExpertGroups].
	MoEExpertParallelSize int `yaml:"moe_expert_parallel_size" range:"-1,1024"`
	// MoETensorParallelSize is the number of ranks that share each expert; 0 or -1 leaves it to the other size.
	MoETensorParallelSize int `yaml:"moe_tensor_parallel_size" range:"-1,1024"`
}

// Ranks is the number of processes.
func (p Parallel) Ranks() int { return p.TensorParallelSize * p.PipelineParallelSize }

// ExpertGroups is the number of groups of tensor-parallel ranks, each of which has its own experts.
// With neither size set it is 1, and every rank has a part of every expert.
func (p Parallel) ExpertGroups() int {
	if p.MoEExpertParallelSize <= 0 && p.MoETensorParallelSize > 0 {
		return max(p.TensorParallelSize/p.MoETensorParallelSize, 1)
	}
	return max(p.MoEExpertParallelSize, 1)
}

func (p *Parallel) checkExperts(d *decoder, v *value) {
	switch ranks, groups, each := p.TensorParallelSize, p.MoEExpertParallelSize, p.MoETensorParallelSize; {
	case groups > 0 && ranks%groups != 0:
		d.invalid(v.get("moe_expert_parallel_size"), "is %d, which does not divide tensor_parallel_size, which is %d: change one of them", groups, ranks)
	case each > 0 && ranks%each != 0:
		d.invalid(v.get("moe_tensor_parallel_size"), "is %d, which does not divide tensor_parallel_size, which is %d: change one of them", each, ranks)
	case groups > 0 && each > 0 && groups*each != ranks:
		d.invalid(v.get("moe_tensor_parallel_size"), "times moe_expert_parallel_size is %d, but tensor_parallel_size is %d: make them equal, or leave this out", groups*each, ranks)
	}
}

func (p *Parallel) checkParallel(d *decoder, v *value) {
	p.checkExperts(d, v)
	if p.Ranks() > maxRanks {
		d.invalid(v.get("pipeline_parallel_size"), "times tensor_parallel_size is %d ranks, limit is %d: lower one of them", p.Ranks(), maxRanks)
	}
	if len(p.PPPartition) > 0 && len(p.PPPartition) != p.PipelineParallelSize {
		d.invalid(v.get("pp_partition"), "lists %d stages, but pipeline_parallel_size is %d: give a number of layers for each stage", len(p.PPPartition), p.PipelineParallelSize)
	}
}

func (d *decoder) decodeCounts(v *value, f field, out *[]int) {
	*out = nil
	for _, item := range items(v) {
		var count int
		if d.isScalar(item) {
			d.decodeScalar(item, f, reflect.ValueOf(&count).Elem())
		}
		*out = append(*out, count)
	}
}
