package model

import (
	"cmp"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"slices"
)

// Eagle3 is the config of an Eagle3 checkpoint, checked against its target.
type Eagle3 struct {
	// Config is that of its one layer. The vocabulary is the tokens that it can guess.
	Config *Config

	layer *decoder
	eagle3Variant
}

// eagle3Variant is what its checkpoints differ in.
type eagle3Variant struct {
	taps                         []int // as for Model.Tap
	readsOutput                  bool  // its state is the target's last, and it has no matrix to reduce taps
	normAllTaps, normEachTap     bool
	normedResidual, normedOutput bool
	headNorms, mlpBias           bool
}

// eagle3Settings is what config.json has besides the layer's keys, which the speculators library nests.
type eagle3Settings struct {
	Layer          jsontext.Value `json:"transformer_layer_config"`
	Vocabulary     int            `json:"draft_vocab_size"`
	TargetHidden   int            `json:"target_hidden_size"`
	NormedResidual bool           `json:"norm_before_residual"`
	TappedInputs   []int          `json:"eagle_aux_hidden_state_layer_ids"`
	NormAllTaps    bool           `json:"norm_before_fc"`
	NormEachTap    bool           `json:"fc_norm"`
	NormedOutput   bool           `json:"norm_output"`
	Nested         struct {
		TappedOutputs []int `json:"eagle_aux_hidden_state_layer_ids"`
		UseTaps       *bool `json:"use_aux_hidden_state"`
		NormAllTaps   bool  `json:"norm_before_fc"`
	} `json:"eagle_config"`
}

const otherEagle3 = "choose an Eagle3 checkpoint that was trained for this model"

// ParseEagle3 reads the text of an Eagle3 checkpoint's config.json, and names any way in which it does not suit the target.
// captured, if not empty, overrides the layers whose outputs it reads. A lone -1 is the target's own output.
func ParseEagle3(data []byte, target *Config, captured []int) (*Eagle3, error) {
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
	e := &Eagle3{Config: cfg, eagle3Variant: s.variant(target.shape.Layers, captured)}
	switch family := cfg.family.(type) {
	case *llama:
		e.layer, e.mlpBias = &family.decoder, family.MLPBias
	case *qwen:
		if family.version == 3 && !family.Types.windowed(0) {
			e.layer, e.headNorms = &family.decoder, true
		}
	}
	if err := e.suits(target, cmp.Or(s.TargetHidden, cfg.shape.Hidden)); err != nil {
		return nil, err
	}
	cfg.Vocabulary = cmp.Or(s.Vocabulary, cfg.Vocabulary)
	cfg.shape.Vocabulary, cfg.storage.quantizeTo = cfg.Vocabulary, target.storage.quantizeTo
	cfg.Digest = fmt.Sprint(cfg.Digest, e.eagle3Variant)
	return e, checkSizes(size{"draft_vocab_size", cfg.Vocabulary, target.Vocabulary})
}

func (e *Eagle3) suits(target *Config, trainedFor int) error {
	switch own := &e.Config.shape; {
	case e.layer == nil || own.Layers != 1:
		return errors.New("it is not an Eagle3 checkpoint, which has one layer of type llama or qwen3, without a window: " + otherEagle3 + ", or decoding_type DraftTarget")
	case own.Vocabulary != target.Vocabulary:
		return fmt.Errorf("its vocabulary has %d tokens, but the target's has %d: %s", own.Vocabulary, target.Vocabulary, otherEagle3)
	case trainedFor != target.shape.Hidden || own.Hidden != trainedFor:
		return fmt.Errorf("its hidden_size is %d, for a target's of %d, but the target's is %d: %s", own.Hidden, trainedFor, target.shape.Hidden, otherEagle3)
	case e.taps[0] < 0 || e.taps[len(e.taps)-1] > target.shape.Layers || len(e.taps) > maxChosen:
		return fmt.Errorf("it reads the inputs of layers %v, but the target has %d layers: %s, or correct eagle3_layers_to_capture", e.taps, target.shape.Layers, otherEagle3)
	}
	return nil
}

func (s *eagle3Settings) variant(layers int, captured []int) eagle3Variant {
	v := eagle3Variant{
		normAllTaps: s.NormAllTaps || s.Nested.NormAllTaps, normEachTap: s.NormEachTap, normedResidual: s.NormedResidual, normedOutput: s.NormedOutput,
		readsOutput: slices.Equal(captured, []int{-1}) || len(captured) == 0 && !*cmp.Or(s.Nested.UseTaps, new(true)),
	}
	switch {
	case v.readsOutput:
		v.taps = []int{layers}
	case len(captured) > 0:
		v.taps = layersAfter(captured)
	case len(s.TappedInputs) > 0:
		v.taps = s.TappedInputs
	case len(s.Nested.TappedOutputs) > 0:
		v.taps = layersAfter(s.Nested.TappedOutputs)
	default: // an early layer, the middle one and a late one
		v.taps = []int{2, layers / 2, layers - 3}
	}
	slices.Sort(v.taps)
	return v
}

// layersAfter gives the layers whose inputs are the outputs of these.
func layersAfter(layers []int) (next []int) {
	for _, layer := range layers {
		next = append(next, layer+1)
	}
	return next
}
