package model

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"baton/internal/device"
)

// llama4 is Llama 4's text model. Most layers rotate and attend within chunks; the rest do neither.
type llama4 struct {
	decoder
	DenseMLP     int   `json:"intermediate_size_mlp"`
	Experts      int   `json:"num_local_experts"`
	Chosen       int   `json:"num_experts_per_tok"`
	ExpertLayers []int `json:"moe_layers"`
	ExpertStep   int   `json:"interleave_moe_layer_step"`

	Rotates        []int      `json:"no_rope_layers"` // despite the name, 1 for a layer that has RoPE
	NoRopeInterval int        `json:"no_rope_layer_interval"`
	Chunk          int        `json:"attention_chunk_size"`
	Types          layerTypes `json:"layer_types"`
	HeadNorms      bool       `json:"use_qk_norm"`
	Sharpen        truth      `json:"attn_temperature_tuning"`
	SharpenPeriod  int        `json:"floor_scale"`
	Sharpness      float64    `json:"attn_scale"`
}

func newLlama4() architecture {
	return &llama4{
		decoder: decoder{MaxPositions: 131072, KVHeads: 8, HeadSize: 128, Epsilon: 1e-5, OldTheta: 5e5},
		Experts: 16, Chosen: 1, ExpertStep: 1,
		NoRopeInterval: 4, Chunk: 8192, HeadNorms: true, Sharpen: true, SharpenPeriod: 8192, Sharpness: 0.1,
	}
}

func (c *llama4) resolve() (shape, error) {
	s, err := c.decoder.resolve()
	s.MLP, s.SharedMLP = c.DenseMLP, c.MLP
	routing := device.Routing{Experts: c.Experts, Chosen: c.Chosen, Sigmoid: true, Scale: 1, WeighInputs: true}
	if err := cmp.Or(err, s.setExperts("num_local_experts", routing, size{"intermediate_size", c.MLP, maxWidth}), checkSizes(
		size{"intermediate_size_mlp", c.DenseMLP, maxWidth}, size{"interleave_moe_layer_step", c.ExpertStep, maxCount},
		size{"no_rope_layer_interval", c.NoRopeInterval, maxCount}, size{"floor_scale", c.SharpenPeriod, maxPositions},
	), checkFactor("attn_scale", c.Sharpness)); err != nil {
		return s, err
	}
	if c.ExpertLayers == nil {
		for i := c.ExpertStep - 1; i < c.Layers; i += c.ExpertStep {
			c.ExpertLayers = append(c.ExpertLayers, i)
		}
	}
	if len(c.Rotates) == 0 {
		for i := range c.Layers {
			c.Rotates = append(c.Rotates, min((i+1)%c.NoRopeInterval, 1))
		}
	}
	if len(c.Rotates) < c.Layers {
		return s, fmt.Errorf("no_rope_layers lists %d layers: it must list num_hidden_layers, %d", len(c.Rotates), c.Layers)
	}
	if err := c.Types.resolve(c.Layers, "chunked_attention", func(layer int) bool { return c.Rotates[layer] != 0 }); err != nil {
		return s, err
	}
	err = s.setWindows("attention_chunk_size", device.Window{Size: c.Chunk, Chunked: true}, c.Types.windowed)
	return s, err
}

func (c *llama4) build(l *loader) network {
	rope, headNorm := l.rope(c.Rope.inverseFrequencies(c.HeadSize)), l.plainNorm(c.HeadSize, float32(c.Epsilon))
	return c.network(l, l.rmsNorm, func(i int, at string) layer {
		q, k, v := c.projections(at)
		q, k = q.pairedByHalves(c.HeadSize, c.HeadSize), k.pairedByHalves(c.HeadSize, c.HeadSize)
		h := &groupedHeads{qkv: l.qkv(c.Hidden, c.AttentionBias, q, k, v), scale: float32(1 / math.Sqrt(float64(c.HeadSize)))}
		switch rotates := c.Rotates[i] != 0; {
		case rotates && c.HeadNorms: // which undo any scale that the rotation has
			h.rope, h.queryNorm, h.keyNorm = rope, headNorm, headNorm
		case rotates:
			h.rope, h.scale = rope, h.scale*float32(c.Rope.productScale())
		case bool(c.Sharpen):
			h.sharpening = sharpening{c.SharpenPeriod, c.Sharpness}
		}
		return c.layer(l, at, h, c.AttentionBias, c.feedForward(l, i, at+"feed_forward."))
	})
}

func (c *llama4) feedForward(l *loader, index int, at string) feedForward {
	if !slices.Contains(c.ExpertLayers, index) {
		return feedForward{mlp: c.mlp(l, at, c.DenseMLP, false)}
	}
	parts := func(expert int) (gate, up, down part) {
		gateUp, down := l.fusedExpert(at+"experts.", expert)
		return gateUp.slice(Span{0, c.MLP}), gateUp.slice(Span{c.MLP, 2 * c.MLP}), down
	}
	if l.storage.compressed == device.FP8 {
		parts = l.separateExperts(at+"experts.", "gate_proj", "up_proj", "down_proj")
	}
	return feedForward{experts: l.experts(at+"router", false, parts), mlp: c.mlp(l, at+"shared_expert.", c.MLP, false)}
}
