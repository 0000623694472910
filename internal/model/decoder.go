package model

import (
	"cmp"
	"fmt"
	"math"

	"baton/internal/device"
)

// decoder is the part of config.json that Llama and all of its descendants have, and the layers that they share.
type decoder struct {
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

	Rope             ropeConfig `json:"rope_parameters"`
	OldRope          ropeConfig `json:"rope_scaling"`
	OldTheta         float64    `json:"rope_theta"`
	OldPartialFactor float64    `json:"partial_rotary_factor"`
}

func (c *decoder) resolve() (shape, error) {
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
	), checkEpsilon("rms_norm_eps", c.Epsilon), c.Rope.resolve(c.OldTheta, c.OldPartialFactor, c.MaxPositions))
	c.OldRope, c.OldTheta, c.OldPartialFactor = ropeConfig{}, 0, 0
	switch {
	case err != nil:
	case c.Heads%c.KVHeads != 0:
		err = fmt.Errorf("num_attention_heads is %d: it must be a multiple of num_key_value_heads, %d", c.Heads, c.KVHeads)
	case c.HeadSize%2 != 0:
		err = fmt.Errorf("head_dim is %d: it must be even", c.HeadSize)
	case c.Activation != "" && c.Activation != "silu":
		err = fmt.Errorf("hidden_act %q is not supported: choose a model with silu", c.Activation)
	}
	c.Activation = ""
	return shape{
		Vocabulary: c.Vocabulary, MaxPositions: c.Rope.positions(c.MaxPositions), Layers: c.Layers, Hidden: c.Hidden, MLP: c.MLP,
		Heads: c.Heads, KVHeads: c.KVHeads, HeadSize: c.HeadSize,
	}, err
}

// layerTypes is the list of that name, which says of each layer whether it has a window.
type layerTypes []string

// resolve fills an empty list from a rule, and refuses any type but full attention and the given one.
func (types *layerTypes) resolve(layers int, windowed string, rule func(layer int) bool) error {
	if len(*types) == 0 {
		for layer := range layers {
			*types = append(*types, map[bool]string{false: fullAttention, true: windowed}[rule(layer)])
		}
	}
	if len(*types) != layers {
		return fmt.Errorf("layer_types lists %d layers: it must list num_hidden_layers, %d", len(*types), layers)
	}
	for _, name := range *types {
		if name != fullAttention && name != windowed {
			return fmt.Errorf("layer_types has %q, which is not supported: choose a model with %s and %s", name, fullAttention, windowed)
		}
	}
	return nil
}

func (types layerTypes) windowed(layer int) bool { return types[layer] != fullAttention }

const fullAttention, slidingAttention = "full_attention", "sliding_attention"

// normLoader loads the RMS norm of a module.
type normLoader func(name string, width int, epsilon float32) norm

// network loads the vocabulary, the last norm and each layer of the shard, whose modules' names start with at.
func (c *decoder) network(l *loader, loadNorm normLoader, loadLayer func(index int, at string) layer) network {
	body, output := "model.", "lm_head"
	if l.storage.multimodal {
		body, output = "language_model.model.", "language_model.lm_head"
		if !l.set.Has(body + "norm.weight") { // as some versions of transformers save it
			body, output = "model.language_model.", "lm_head"
		}
	}
	n := network{norm: loadNorm(body+"norm", c.Hidden, float32(c.Epsilon))}
	l.vocabulary(&n, body+"embed_tokens", output, c.Tied)
	for i := range l.layers() {
		n.layers = append(n.layers, loadLayer(i, fmt.Sprintf("%slayers.%d.", body, i)))
	}
	return n
}

// layer puts the usual two norms round a layer's heads, and before what feeds forward.
func (c *decoder) layer(l *loader, at string, h heads, outputBias bool, f feedForward) layer {
	epsilon := float32(c.Epsilon)
	a := attention{norm: l.rmsNorm(at+"input_layernorm", c.Hidden, epsilon), heads: h, out: c.attentionOutput(l, at, outputBias)}
	f.norm = l.rmsNorm(at+"post_attention_layernorm", c.Hidden, epsilon)
	return layer{a, f}
}

func (c *decoder) attentionOutput(l *loader, at string, biased bool) output {
	return output{linear: l.linear(c.Heads*l.shape.valueSize(), biased, module(at+"self_attn.o_proj", c.Hidden))}
}

func (c *decoder) projections(at string) (q, k, v part) {
	keys := c.KVHeads * c.HeadSize
	return module(at+"self_attn.q_proj", c.Heads*c.HeadSize), module(at+"self_attn.k_proj", keys), module(at+"self_attn.v_proj", keys)
}

func (c *decoder) heads(l *loader, at string, biased bool, rope device.Rope) *groupedHeads {
	q, k, v := c.projections(at)
	return &groupedHeads{qkv: l.qkv(c.Hidden, biased, q, k, v), rope: rope, scale: float32(c.Rope.productScale() / math.Sqrt(float64(c.HeadSize)))}
}

func (c *decoder) loadHeadNorms(h *groupedHeads, at string, load normLoader) {
	h.queryNorm = load(at+"self_attn.q_norm", c.HeadSize, float32(c.Epsilon))
	h.keyNorm = load(at+"self_attn.k_norm", c.HeadSize, float32(c.Epsilon))
}

// mlp loads a SwiGLU MLP, whose modules' names start with at.
func (c *decoder) mlp(l *loader, at string, width int, biased bool) *mlp {
	return &mlp{
		up:   l.linear(c.Hidden, biased, module(at+"gate_proj", width), module(at+"up_proj", width)),
		down: output{linear: l.linear(width, biased, module(at+"down_proj", c.Hidden))},
		gate: &device.Activation{},
	}
}
