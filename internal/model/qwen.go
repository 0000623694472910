package model

import (
	"cmp"
	"slices"

	"baton/internal/device"
)

// qwen is Qwen 2, which adds biases to Llama, and Qwen 3, which adds norms to its heads.
type qwen struct {
	decoder
	UseWindow  bool       `json:"use_sliding_window"`
	Window     int        `json:"sliding_window"`
	FullLayers int        `json:"max_window_layers"`
	Types      layerTypes `json:"layer_types"`

	version int
}

func qwenDefaults(version, headSize int) qwen {
	return qwen{decoder: decoder{MaxPositions: 32768, HeadSize: headSize, Epsilon: 1e-6}, Window: 4096, FullLayers: 28, version: version}
}

func newQwen2() architecture { return new(qwenDefaults(2, 0)) }

func newQwen3() architecture { return new(qwenDefaults(3, 128)) }

func (c *qwen) resolve() (shape, error) {
	s, err := c.decoder.resolve()
	if err != nil {
		return s, err
	}
	if !c.UseWindow {
		c.Window, c.FullLayers = 0, c.Layers
	}
	if err := c.Types.resolve(c.Layers, slidingAttention, func(layer int) bool { return layer >= c.FullLayers }); err != nil {
		return s, err
	}
	err = s.setWindows("sliding_window", device.Window{Size: c.Window}, c.Types.windowed)
	return s, err
}

func (c *qwen) build(l *loader) network {
	return c.buildWith(l, func(_ int, at string) feedForward { return feedForward{mlp: c.mlp(l, at, c.MLP, false)} })
}

func (c *qwen) buildWith(l *loader, feed func(index int, at string) feedForward) network {
	rope := l.rope(c.Rope.inverseFrequencies(c.HeadSize))
	return c.network(l, l.rmsNorm, func(i int, at string) layer {
		h := c.heads(l, at, c.version == 2 || c.AttentionBias, rope)
		if c.version == 3 {
			c.loadHeadNorms(h, at, l.rmsNorm)
		}
		return c.layer(l, at, h, c.version == 3 && c.AttentionBias, feed(i, at+"mlp."))
	})
}

// qwenMoE is Qwen 3 with experts in most layers.
type qwenMoE struct {
	qwen
	Experts      int   `json:"num_experts"`
	LocalExperts int   `json:"num_local_experts"` // another name for them
	Chosen       int   `json:"num_experts_per_tok"`
	ExpertMLP    int   `json:"moe_intermediate_size"`
	Normalize    bool  `json:"norm_topk_prob"`
	SparseStep   int   `json:"decoder_sparse_step"`
	DenseLayers  []int `json:"mlp_only_layers"`
}

func newQwen3MoE() architecture { return &qwenMoE{qwen: qwenDefaults(3, 0), Chosen: 8, SparseStep: 1} }

func (c *qwenMoE) resolve() (shape, error) {
	c.Experts, c.LocalExperts = cmp.Or(c.Experts, c.LocalExperts), 0
	c.FullLayers, c.Types = 0, nil // a window is for every layer
	s, err := c.qwen.resolve()
	routing := device.Routing{Experts: c.Experts, Chosen: c.Chosen, Normalize: c.Normalize, Scale: 1}
	err = cmp.Or(err, s.setExperts("num_experts", routing, size{"moe_intermediate_size", c.ExpertMLP, maxWidth}),
		checkSizes(size{"decoder_sparse_step", c.SparseStep, maxCount}))
	return s, err
}

func (c *qwenMoE) build(l *loader) network {
	return c.buildWith(l, func(i int, at string) feedForward {
		if (i+1)%c.SparseStep != 0 || slices.Contains(c.DenseLayers, i) {
			return feedForward{mlp: c.mlp(l, at, c.MLP, false)}
		}
		return feedForward{experts: l.experts(at+"gate", false, l.separateExperts(at+"experts.", "gate_proj", "up_proj", "down_proj"))}
	})
}
