package model

import (
	"cmp"
	"fmt"
	"math"
)

// gpt2 is GPT-2: learned positions, layer norms, and matrices stored transposed.
type gpt2 struct {
	Vocabulary   int     `json:"vocab_size"`
	MaxPositions int     `json:"n_positions"`
	Layers       int     `json:"n_layer"`
	Hidden       int     `json:"n_embd"`
	MLP          int     `json:"n_inner"`
	Heads        int     `json:"n_head"`
	Epsilon      float64 `json:"layer_norm_epsilon"`
	Activation   string  `json:"activation_function"`
	Tied         bool    `json:"tie_word_embeddings"`
	ScaleByHead  bool    `json:"scale_attn_weights"`
	ScaleByLayer bool    `json:"scale_attn_by_inverse_layer_idx"`
}

func newGPT2() architecture {
	return &gpt2{
		Vocabulary: 50257, MaxPositions: 1024, Layers: 12, Hidden: 768, Heads: 12,
		Epsilon: 1e-5, Activation: "gelu_new", Tied: true, ScaleByHead: true,
	}
}

func (c *gpt2) resolve() (shape, error) {
	c.MLP = cmp.Or(c.MLP, 4*c.Hidden)
	headSize := c.Hidden / max(c.Heads, 1)
	err := cmp.Or(checkSizes(
		size{"vocab_size", c.Vocabulary, maxWidth},
		size{"n_positions", c.MaxPositions, maxWidth},
		size{"n_layer", c.Layers, maxCount},
		size{"n_embd", c.Hidden, maxWidth},
		size{"n_inner", c.MLP, maxWidth},
		size{"n_head", c.Heads, maxCount},
		size{"n_embd / n_head", headSize, maxCount},
	), checkEpsilon("layer_norm_epsilon", c.Epsilon))
	switch {
	case err != nil:
	case c.Hidden%c.Heads != 0:
		err = fmt.Errorf("n_embd is %d: it must be a multiple of n_head, %d", c.Hidden, c.Heads)
	case c.Activation != "gelu_new" && c.Activation != tanhGELU:
		err = fmt.Errorf("activation_function %q is not supported: choose a model with gelu_new", c.Activation)
	}
	return shape{
		Vocabulary: c.Vocabulary, MaxPositions: c.MaxPositions, Layers: c.Layers, Hidden: c.Hidden, MLP: c.MLP,
		Heads: c.Heads, KVHeads: c.Heads, HeadSize: headSize,
	}, err
}

func (c *gpt2) build(l *loader) network {
	// The original checkpoints have no prefix; those that transformers saves do.
	prefix := ""
	if l.set.Has("transformer.wte.weight") {
		prefix = "transformer."
	}
	epsilon := float32(c.Epsilon)
	n := network{positions: l.positions(prefix + "wpe"), norm: l.layerNorm(prefix+"ln_f", c.Hidden, epsilon)}
	l.vocabulary(&n, prefix+"wte", "lm_head", c.Tied)
	l.transposed = !l.storage.outputsFirst
	for i := range l.layers() {
		at := fmt.Sprintf("%sh.%d.", prefix, i)
		n.layers = append(n.layers, layer{attention{
			norm:  l.layerNorm(at+"ln_1", c.Hidden, epsilon),
			heads: &groupedHeads{qkv: l.qkv(c.Hidden, true, module(at+"attn.c_attn", 3*c.Hidden)), scale: c.attentionScale(i)},
			out:   output{linear: l.linear(c.Hidden, true, module(at+"attn.c_proj", c.Hidden))},
		}, feedForward{norm: l.layerNorm(at+"ln_2", c.Hidden, epsilon), mlp: &mlp{
			up:   l.linear(c.Hidden, true, module(at+"mlp.c_fc", c.MLP)),
			down: output{linear: l.linear(c.MLP, true, module(at+"mlp.c_proj", c.Hidden))},
		}}})
	}
	return n
}

func (c *gpt2) attentionScale(layer int) float32 {
	scale := 1.0
	if c.ScaleByHead {
		scale /= math.Sqrt(float64(c.Hidden / c.Heads))
	}
	if c.ScaleByLayer {
		scale /= float64(layer + 1)
	}
	return float32(scale)
}
