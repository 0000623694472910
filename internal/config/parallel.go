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
}

// Ranks is the number of processes.
func (p Parallel) Ranks() int { return p.TensorParallelSize * p.PipelineParallelSize }

func (p *Parallel) checkParallel(d *decoder, v *value) {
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
