package model

import (
	"fmt"
	"math"

	"baton/internal/model/weights"
)

// Load takes the checkpoint's tensors, and its d2t, which is nil if it has none. What it lacks of the vocabulary is the target's.
func (e *Eagle3) Load(target *Model, set, targetSet weights.Set, d2t []int64) (*Predictor, error) {
	for id, offset := range d2t {
		if offset < int64(-id) || offset >= int64(target.Config.Vocabulary-id) {
			return nil, fmt.Errorf("d2t leads token %d out of the target's vocabulary of %d: download the checkpoint again", id, target.Config.Vocabulary)
		}
	}
	at := "midlayer."
	if !set.Has(at + "hidden_norm.weight") {
		at = "layers.0."
	}
	if !set.Has(at+"hidden_norm.weight") && set.Has(at+"self_attn.q_proj.weight") {
		return nil, fmt.Errorf("it has no hidden_norm, so it is for EAGLE 1 or 2, or is a plain model: %s", otherEagle3)
	}
	p := &Predictor{target: target, modules: make([]predictorModule, 1), normedResidual: e.normedResidual, normedOutput: e.normedOutput, offsets: d2t}
	cfg, c := *e.Config, e.layer
	cfg.build = func(l *loader) network {
		p.reading, p.modules[0] = e.loadReading(l), predictorModule{
			tokenNorm: e.norm(l, at+"input_layernorm", 1), stateNorm: e.norm(l, at+"hidden_norm", 1), lastNorm: e.norm(l, "norm", 1),
		}
		n := network{layers: []layer{e.loadLayer(l, at)}}
		if set.Has("embed_tokens.weight") {
			n.tokens = l.matrix(form{in: c.Hidden}, []Span{{0, c.Vocabulary}}, module("embed_tokens", c.Vocabulary))
		} else {
			n.tokens = p.borrow(l, targetSet, false)
		}
		if set.Has("lm_head.weight") || cfg.Vocabulary != target.Config.Vocabulary {
			n.head = l.table("lm_head", true)
		} else {
			n.head = p.borrow(l, targetSet, true)
		}
		return n
	}
	return p.load(&cfg, set, e.taps)
}

// norm loads one that is as wide as so many states.
func (e *Eagle3) norm(l *loader, name string, states int) norm {
	return l.rmsNorm(name, states*e.layer.Hidden, float32(e.layer.Epsilon))
}

func (e *Eagle3) loadReading(l *loader) (r reading) {
	if e.readsOutput {
		return r
	}
	if e.normAllTaps {
		r.allNorm = e.norm(l, "input_norm", len(e.taps))
	}
	for i := 0; e.normEachTap && i < len(e.taps); i++ {
		r.tapNorms = append(r.tapNorms, e.norm(l, fmt.Sprint("fc_norm.", i), 1))
	}
	r.reduce = l.linear(len(e.taps)*e.layer.Hidden, false, module("fc", e.layer.Hidden))
	return r
}

func (e *Eagle3) loadLayer(l *loader, at string) layer {
	c := e.layer
	q, k, v := c.projections(at)
	h := &groupedHeads{
		qkv: l.qkv(2*c.Hidden, c.AttentionBias, q, k, v), rope: l.rope(c.Rope.inverseFrequencies(c.HeadSize)),
		scale: float32(c.Rope.productScale() / math.Sqrt(float64(c.HeadSize))),
	}
	if e.headNorms {
		c.loadHeadNorms(h, at, l.rmsNorm)
	}
	return layer{
		attention{heads: h, out: c.attentionOutput(l, at, c.AttentionBias)},
		feedForward{norm: e.norm(l, at+"post_attention_layernorm", 1), mlp: c.mlp(l, at+"mlp.", c.MLP, e.mlpBias)},
	}
}
