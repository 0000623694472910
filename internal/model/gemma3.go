package model

import (
	"cmp"
	"errors"
	"fmt"
	"math"

	"baton/internal/device"
)

// gemma3 is Gemma 3's text model: norms on both sides of each block, and a window with a rotation of its own in most layers.
type gemma3 struct {
	decoder
	Ropes struct {
		Full    ropeConfig `json:"full_attention"`
		Sliding ropeConfig `json:"sliding_attention"`
	} `json:"rope_parameters"`
	OldSlidingTheta float64    `json:"rope_local_base_freq"`
	Window          int        `json:"sliding_window"`
	Pattern         int        `json:"sliding_window_pattern"`
	Types           layerTypes `json:"layer_types"`
	QueryScalar     float64    `json:"query_pre_attn_scalar"`
	Gate            string     `json:"hidden_activation"`
	AttentionCap    float64    `json:"attn_logit_softcapping"`
	LogitCap        float64    `json:"final_logit_softcapping"`
	Bidirectional   bool       `json:"use_bidirectional_attention"`
}

const tanhGELU = "gelu_pytorch_tanh"

// newGemma3 has every size, since the published checkpoints leave out those that equal these.
func newGemma3() architecture {
	return &gemma3{
		decoder: decoder{
			Vocabulary: 262208, MaxPositions: 131072, Layers: 26, Hidden: 2304, MLP: 9216,
			Heads: 8, KVHeads: 4, HeadSize: 256, Epsilon: 1e-6, Tied: true, OldTheta: 1e6,
		},
		OldSlidingTheta: 1e4, Window: 4096, Pattern: 6, QueryScalar: 256, Gate: tanhGELU,
	}
}

func (c *gemma3) resolve() (shape, error) {
	c.Rope, c.Ropes.Full, c.Activation = c.Ropes.Full, ropeConfig{}, "" // hidden_activation is the one that counts
	s, err := c.decoder.resolve()
	s.MaxPositions = c.MaxPositions // which already allows for the scaling
	err = cmp.Or(err, c.Ropes.Sliding.resolve(c.OldSlidingTheta, 0, c.MaxPositions), checkFactor("query_pre_attn_scalar", c.QueryScalar),
		checkSizes(size{"sliding_window_pattern", c.Pattern, maxCount}))
	switch {
	case err != nil:
		return s, err
	case c.Gate != tanhGELU:
		return s, fmt.Errorf("hidden_activation %q is not supported: choose a model with %s", c.Gate, tanhGELU)
	case c.AttentionCap != 0 || c.LogitCap != 0:
		return s, errors.New("attn_logit_softcapping and final_logit_softcapping are not supported: choose a model in which they are null")
	case c.Bidirectional:
		return s, errors.New("use_bidirectional_attention is not supported: choose a model that generates text")
	}
	if err := c.Types.resolve(c.Layers, slidingAttention, func(layer int) bool { return (layer+1)%c.Pattern != 0 }); err != nil {
		return s, err
	}
	c.Pattern, c.OldSlidingTheta = 0, 0
	err = s.setWindows("sliding_window", device.Window{Size: c.Window}, c.Types.windowed)
	return s, err
}

func (c *gemma3) build(l *loader) network {
	full, sliding := l.rope(c.Rope.inverseFrequencies(c.HeadSize)), l.rope(c.Ropes.Sliding.inverseFrequencies(c.HeadSize))
	n := c.network(l, l.offsetNorm, func(i int, at string) layer {
		norm := func(name string) norm { return l.offsetNorm(at+name+"_layernorm", c.Hidden, float32(c.Epsilon)) }
		rope, scale := full, c.Rope.productScale()
		if c.Types.windowed(i) {
			rope, scale = sliding, c.Ropes.Sliding.productScale()
		}
		h, out, p := c.heads(l, at, c.AttentionBias, rope), c.attentionOutput(l, at, c.AttentionBias), c.mlp(l, at+"mlp.", c.MLP, false)
		c.loadHeadNorms(h, at, l.offsetNorm)
		h.scale, p.gate.GELU = float32(scale/math.Sqrt(c.QueryScalar)), true
		out.norm, p.down.norm = norm("post_attention"), norm("post_feedforward")
		return layer{attention{norm("input"), h, out}, feedForward{norm: norm("pre_feedforward"), mlp: p}}
	})
	n.tokenScale = []float32{float32(math.Sqrt(float64(c.Hidden)))}
	return n
}
