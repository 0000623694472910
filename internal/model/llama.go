package model

import (
	"cmp"
	"errors"
	"fmt"
	"math"
)

// llama is Llama, and Qwen 2 and 3, which add a bias and a norm to it.
type llama struct {
	Vocabulary    int     `json:"vocab_size"`
	MaxPositions  int     `json:"max_position_embeddings"`
	Layers        int     `json:"num_hidden_layers"`
	Hidden        int     `json:"hidden_size"`
	MLP           int     `json:"intermediate_size"`
	Heads         int     `json:"num_attention_heads"`
	KVHeads       int     `json:"num_key_value_heads"`
	HeadSize      int     `json:"head_dim"`
	Epsilon       float64 `json:"rms_norm_eps"`
	Activation    string  `json:"hidden_act"`
	Tied          bool    `json:"tie_word_embeddings"`
	AttentionBias bool    `json:"attention_bias"`
	MLPBias       bool    `json:"mlp_bias"`
	SlidingWindow bool    `json:"use_sliding_window"`
	Window        int     `json:"sliding_window"`
	FullLayers    int     `json:"max_window_layers"`

	Rope             ropeConfig `json:"rope_parameters"`
	OldRope          ropeConfig `json:"rope_scaling"`
	OldTheta         float64    `json:"rope_theta"`
	OldPartialFactor float64    `json:"partial_rotary_factor"`

	qkvBias, headNorms bool
}

func llamaDefaults(positions int) *llama {
	return &llama{MaxPositions: positions, Epsilon: 1e-6, Activation: "silu", Window: 4096, FullLayers: 28}
}

func newLlama() architecture { return llamaDefaults(2048) }

func newQwen2() architecture {
	c := llamaDefaults(32768)
	c.qkvBias = true
	return c
}

func newQwen3() architecture {
	c := llamaDefaults(32768)
	c.HeadSize, c.headNorms = 128, true
	return c
}

func (c *llama) resolve() (shape, error) {
	c.KVHeads = cmp.Or(c.KVHeads, c.Heads)
	c.HeadSize = cmp.Or(c.HeadSize, c.Hidden/max(c.Heads, 1))
	c.Rope = cmp.Or(c.OldRope, c.Rope)
	err := cmp.Or(checkSizes(
		size{"vocab_size", c.Vocabulary, maxWidth},
		size{"max_position_embeddings", c.MaxPositions, maxPositions},
		size{"num_hidden_layers", c.Layers, maxCount},
		size{"hidden_size", c.Hidden, maxWidth},
		size{"intermediate_size", c.MLP, maxWidth},
		size{"num_attention_heads", c.Heads, maxCount},
		size{"num_key_value_heads", c.KVHeads, maxCount},
		size{"head_dim", c.HeadSize, maxCount},
	), checkEpsilon("rms_norm_eps", c.Epsilon), c.Rope.resolve(c.OldTheta, c.OldPartialFactor))
	c.OldRope, c.OldTheta, c.OldPartialFactor = ropeConfig{}, 0, 0
	switch {
	case err != nil:
	case c.Heads%c.KVHeads != 0:
		err = fmt.Errorf("num_attention_heads is %d: it must be a multiple of num_key_value_heads, %d", c.Heads, c.KVHeads)
	case c.HeadSize%2 != 0:
		err = fmt.Errorf("head_dim is %d: it must be even", c.HeadSize)
	case c.Activation != "silu":
		err = fmt.Errorf("hidden_act %q is not supported: choose a model with silu", c.Activation)
	case c.SlidingWindow && c.FullLayers < c.Layers && c.Window > 0 && c.Window < c.MaxPositions:
		err = errors.New("use_sliding_window is not supported: choose a model with full attention")
	}
	return shape{
		Vocabulary: c.Vocabulary, MaxPositions: c.Rope.positions(c.MaxPositions), Layers: c.Layers, Hidden: c.Hidden, MLP: c.MLP,
		Heads: c.Heads, KVHeads: c.KVHeads, HeadSize: c.HeadSize,
	}, err
}

func (c *llama) build(l *loader) network {
	epsilon := float32(c.Epsilon)
	queries, keys := c.Heads*c.HeadSize, c.KVHeads*c.HeadSize
	rope := l.rope(c.Rope.inverseFrequencies(c.HeadSize))
	n := network{norm: l.rmsNorm("model.norm", c.Hidden, epsilon)}
	n.tokens, n.head = l.vocabulary("model.embed_tokens", c.Tied)
	for i := range l.layers() {
		at := fmt.Sprintf("model.layers.%d.", i)
		a := attention{
			norm: l.rmsNorm(at+"input_layernorm", c.Hidden, epsilon),
			qkv: l.qkv(c.Hidden, c.AttentionBias || c.qkvBias,
				part{at + "self_attn.q_proj", queries}, part{at + "self_attn.k_proj", keys}, part{at + "self_attn.v_proj", keys}),
			rope:  rope,
			scale: float32(1 / math.Sqrt(float64(c.HeadSize))),
			out:   l.linear(queries, c.AttentionBias && !c.qkvBias, part{at + "self_attn.o_proj", c.Hidden}),
		}
		if c.headNorms {
			a.queryNorm = l.rmsNorm(at+"self_attn.q_norm", c.HeadSize, epsilon)
			a.keyNorm = l.rmsNorm(at+"self_attn.k_norm", c.HeadSize, epsilon)
		}
		n.layers = append(n.layers, layer{a, mlp{
			norm: l.rmsNorm(at+"post_attention_layernorm", c.Hidden, epsilon),
			up:   l.linear(c.Hidden, c.MLPBias, part{at + "mlp.gate_proj", c.MLP}, part{at + "mlp.up_proj", c.MLP}),
			down: l.linear(c.MLP, c.MLPBias, part{at + "mlp.down_proj", c.Hidden}),
			gate: true,
		}})
	}
	return n
}
