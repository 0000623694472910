package model

import (
	"cmp"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"math"
	"slices"

	"baton/internal/model/weights"
)

// Eagle3 is the config of an Eagle3 checkpoint, checked against its target.
type Eagle3 struct {
	// Config is that of its one Llama layer. The vocabulary is the tokens that it can guess.
	Config *Config

	layer          *llama
	taps           []int
	normedResidual bool
}

// eagle3Settings is what config.json has besides the layer's keys, which the speculators library nests.
type eagle3Settings struct {
	Layer          jsontext.Value `json:"transformer_layer_config"`
	Vocabulary     int            `json:"draft_vocab_size"`
	TargetHidden   int            `json:"target_hidden_size"`
	NormedResidual bool           `json:"norm_before_residual"`
	TappedInputs   []int          `json:"eagle_aux_hidden_state_layer_ids"`
	NormTaps       bool           `json:"norm_before_fc"`
	NormEachTap    bool           `json:"fc_norm"`
	NormOutput     bool           `json:"norm_output"`
	Nested         struct {
		TappedOutputs []int `json:"eagle_aux_hidden_state_layer_ids"`
		UseTaps       *bool `json:"use_aux_hidden_state"`
		NormTaps      bool  `json:"norm_before_fc"`
	} `json:"eagle_config"`
}

// ParseEagle3 reads the text of an Eagle3 checkpoint's config.json, and names any way in which it does not suit the target.
func ParseEagle3(data []byte, target *Config) (*Eagle3, error) {
	var s eagle3Settings
	if err := decodeJSON(data, &s); err != nil {
		return nil, err
	}
	if s.Layer.Kind() == '{' {
		data = s.Layer
	}
	cfg, err := ParseConfig(data)
	if err != nil {
		return nil, err
	}
	e := &Eagle3{Config: cfg, taps: s.taps(target.shape.Layers), normedResidual: s.NormedResidual}
	e.layer, _ = cfg.family.(*llama)
	const remedy = "choose an Eagle3 checkpoint that was trained for this model"
	switch hidden := cmp.Or(s.TargetHidden, cfg.shape.Hidden); {
	case e.layer == nil || cfg.shape.Layers != 1:
		return nil, errors.New("it is not an Eagle3 checkpoint, which has one layer of type llama: " + remedy + ", or decoding_type DraftTarget")
	case cfg.Vocabulary != target.Vocabulary:
		return nil, fmt.Errorf("its vocabulary has %d tokens, but the target's has %d: %s", cfg.Vocabulary, target.Vocabulary, remedy)
	case hidden != target.shape.Hidden || cfg.shape.Hidden != hidden:
		return nil, fmt.Errorf("its hidden_size is %d, for a target's of %d, but the target's is %d: %s", cfg.shape.Hidden, hidden, target.shape.Hidden, remedy)
	case e.taps[0] < 0 || e.taps[len(e.taps)-1] > target.shape.Layers || len(e.taps) > maxChosen:
		return nil, fmt.Errorf("it reads the inputs of layers %v, but the target has %d layers: %s", e.taps, target.shape.Layers, remedy)
	case s.NormTaps || s.NormEachTap || s.NormOutput || s.Nested.NormTaps || !*cmp.Or(s.Nested.UseTaps, new(true)):
		return nil, errors.New("norm_before_fc, fc_norm, norm_output and use_aux_hidden_state: false are not supported: choose a checkpoint without them")
	}
	cfg.Vocabulary = cmp.Or(s.Vocabulary, cfg.Vocabulary)
	cfg.shape.Vocabulary, cfg.storage.quantizeTo = cfg.Vocabulary, target.storage.quantizeTo
	cfg.Digest = fmt.Sprint(cfg.Digest, e.taps, e.normedResidual)
	return e, checkSizes(size{"draft_vocab_size", cfg.Vocabulary, target.Vocabulary})
}

// taps is by default an early layer, the middle one and a late one.
func (s *eagle3Settings) taps(layers int) []int {
	taps := slices.Clone(s.TappedInputs)
	if len(taps) == 0 {
		for _, layer := range s.Nested.TappedOutputs {
			taps = append(taps, layer+1)
		}
	}
	if len(taps) == 0 {
		taps = []int{2, layers / 2, layers - 3}
	}
	slices.Sort(taps)
	return taps
}

// Load takes the checkpoint's tensors, and its d2t, which is nil if it has none. What it lacks of the vocabulary is the target's.
func (e *Eagle3) Load(target *Model, set, targetSet weights.Set, d2t []int64) (*Predictor, error) {
	for id, offset := range d2t {
		if offset < int64(-id) || offset >= int64(target.Config.Vocabulary-id) {
			return nil, fmt.Errorf("d2t leads token %d out of the target's vocabulary of %d: download the checkpoint again", id, target.Config.Vocabulary)
		}
	}
	p, cfg := &Predictor{target: target, normedResidual: e.normedResidual, offsets: d2t}, *e.Config
	cfg.build = func(l *loader) network {
		n := e.build(l, p)
		if set.Has("embed_tokens.weight") {
			n.tokens = l.matrix(form{in: e.layer.Hidden}, []Span{{0, e.layer.Vocabulary}}, module("embed_tokens", e.layer.Vocabulary))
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

func (e *Eagle3) build(l *loader, p *Predictor) network {
	c, at, epsilon := e.layer, "midlayer.", float32(e.layer.Epsilon)
	if !l.set.Has(at + "hidden_norm.weight") {
		at = "layers.0."
	}
	p.reduce = l.linear(len(e.taps)*c.Hidden, false, module("fc", c.Hidden))
	p.tokenNorm, p.stateNorm = l.rmsNorm(at+"input_layernorm", c.Hidden, epsilon), l.rmsNorm(at+"hidden_norm", c.Hidden, epsilon)
	q, k, v := c.projections(at)
	h := &groupedHeads{
		qkv: l.qkv(2*c.Hidden, c.AttentionBias, q, k, v), rope: l.rope(c.Rope.inverseFrequencies(c.HeadSize)),
		scale: float32(c.Rope.productScale() / math.Sqrt(float64(c.HeadSize))),
	}
	return network{norm: l.rmsNorm("norm", c.Hidden, epsilon), layers: []layer{{
		attention{heads: h, out: c.attentionOutput(l, at, c.AttentionBias)},
		feedForward{norm: l.rmsNorm(at+"post_attention_layernorm", c.Hidden, epsilon), mlp: c.mlp(l, at+"mlp.", c.MLP, c.MLPBias)},
	}}}
}
