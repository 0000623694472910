package model

import (
	"cmp"

	"baton/internal/device"
)

// gptOSS is gpt-oss: attention sinks, a window in every other layer, and experts with biases and a clamped gate.
type gptOSS struct {
	decoder
	Window  int        `json:"sliding_window"`
	Types   layerTypes `json:"layer_types"`
	Experts int        `json:"num_local_experts"`
	Chosen  int        `json:"num_experts_per_tok"`
	Limit   float64    `json:"swiglu_limit"`
	Slope   float64    `json:"swiglu_alpha"`
}

func newGPTOSS() architecture {
	return &gptOSS{
		decoder: decoder{MaxPositions: 131072, KVHeads: 8, HeadSize: 64, Epsilon: 1e-5, AttentionBias: true, OldTheta: 150000},
		Window:  128, Experts: 128, Chosen: 4, Limit: 7, Slope: 1.702,
	}
}

func (c *gptOSS) resolve() (shape, error) {
	c.Rope = cmp.Or(c.Rope, ropeConfig{Type: "yarn", Factor: 32, OriginalPositions: 4096, Truncate: new(false)})
	s, err := c.decoder.resolve()
	routing := device.Routing{Experts: c.Experts, Chosen: c.Chosen, Normalize: true, Scale: 1}
	if err := cmp.Or(err, s.setExperts("num_local_experts", routing, size{"intermediate_size", c.MLP, maxWidth}),
		checkFactor("swiglu_limit", c.Limit), checkFactor("swiglu_alpha", c.Slope)); err != nil {
		return s, err
	}
	if err := c.Types.resolve(c.Layers, slidingAttention, func(layer int) bool { return layer%2 == 0 }); err != nil {
		return s, err
	}
	err = s.setWindows("sliding_window", device.Window{Size: c.Window}, c.Types.windowed)
	return s, err
}

func (c *gptOSS) build(l *loader) network {
	rope := l.rope(c.Rope.inverseFrequencies(c.HeadSize))
	return c.network(l, l.rmsNorm, func(_ int, at string) layer {
		h := c.heads(l, at, c.AttentionBias, rope)
		h.sinks = l.vectorOf(form{}, []Span{l.shard.heads}, tensor(at+"self_attn.sinks", c.Heads))
		e := l.experts(at+"mlp.router", true, func(expert int) (gate, up, down part) {
			gateUp, down := l.fusedExpert(at+"mlp.experts.", expert)
			return gateUp.everyOther(0), gateUp.everyOther(1), down
		})
		e.gate = device.Activation{Limit: float32(c.Limit), Slope: float32(c.Slope)}
		return c.layer(l, at, h, c.AttentionBias, feedForward{experts: e})
	})
}
