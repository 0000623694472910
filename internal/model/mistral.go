package model

import (
	"cmp"

	"baton/internal/device"
)

// mistral is Llama with a window in every layer, or in none.
type mistral struct {
	decoder
	Window int        `json:"sliding_window"`
	Types  layerTypes `json:"layer_types"` // Ministral's, in which only some layers have it
}

func newMistral() architecture {
	return &mistral{decoder: decoder{MaxPositions: 131072, KVHeads: 8, Epsilon: 1e-6}, Window: 4096}
}

func (c *mistral) resolve() (shape, error) {
	s, err := c.decoder.resolve()
	if err != nil {
		return s, err
	}
	if err := c.Types.resolve(c.Layers, slidingAttention, func(int) bool { return true }); err != nil {
		return s, err
	}
	err = s.setWindows("sliding_window", device.Window{Size: c.Window}, c.Types.windowed)
	return s, err
}

func (c *mistral) build(l *loader) network {
	return c.buildWith(l, func(at string) feedForward { return feedForward{mlp: c.mlp(l, at+"mlp.", c.MLP, false)} })
}

func (c *mistral) buildWith(l *loader, feed func(at string) feedForward) network {
	rope := l.rope(c.Rope.inverseFrequencies(c.HeadSize))
	return c.network(l, l.rmsNorm, func(_ int, at string) layer { return c.layer(l, at, c.heads(l, at, false, rope), false, feed(at)) })
}

// mixtral is Mistral with experts.
type mixtral struct {
	mistral
	Experts int `json:"num_local_experts"`
	Chosen  int `json:"num_experts_per_tok"`
}

func newMixtral() architecture {
	return &mixtral{mistral: mistral{decoder: decoder{MaxPositions: 131072, KVHeads: 8, Epsilon: 1e-5, OldTheta: 1e6}}, Experts: 8, Chosen: 2}
}

func (c *mixtral) resolve() (shape, error) {
	s, err := c.mistral.resolve()
	routing := device.Routing{Experts: c.Experts, Chosen: c.Chosen, Normalize: true, Scale: 1}
	err = cmp.Or(err, s.setExperts("num_local_experts", routing, size{"intermediate_size", c.MLP, maxWidth}))
	return s, err
}

func (c *mixtral) build(l *loader) network {
	return c.buildWith(l, func(at string) feedForward {
		at += "block_sparse_moe."
		return feedForward{experts: l.experts(at+"gate", false, l.separateExperts(at+"experts.", "w1", "w3", "w2"))}
	})
}
