package model

import (
	"errors"
	"fmt"

	"baton/internal/model/weights"
)

// CheckMTP refuses a model whose config declares no module for multi-token prediction.
func (c *Config) CheckMTP() error {
	switch family, ok := c.family.(*deepSeek); {
	case !ok:
		return errors.New("the model has no MTP layers, which only those of type deepseek_v3 do: choose another decoding_type")
	case family.MTPLayers < 1:
		return errors.New("the model has no MTP layers (num_nextn_predict_layers in its config.json is 0 or missing): choose a checkpoint that has them, or another decoding_type")
	}
	return nil
}

// LoadMTP loads as many modules for multi-token prediction as the longest draft can use.
// A DeepSeek checkpoint keeps them as further layers.
func LoadMTP(target *Model, set weights.Set, maxDraft int) (*Predictor, error) {
	if err := target.Config.CheckMTP(); err != nil {
		return nil, err
	}
	c := target.Config.family.(*deepSeek)
	p := &Predictor{target: target, modules: make([]predictorModule, min(c.MTPLayers, maxDraft)), normedOutput: true}
	for i := range p.modules {
		if name := c.mtpAt(i) + "eh_proj.weight"; !set.Has(name) {
			return nil, fmt.Errorf("the checkpoint has %d MTP layers (it lacks %s), though its config.json declares %d: choose one that kept them, or another decoding_type", i, name, c.MTPLayers)
		}
	}
	cfg, epsilon := *target.Config, float32(c.Epsilon)
	cfg.shape.Layers = 1
	cfg.build = func(l *loader) network {
		n, rope := network{tokens: p.borrow(l, set, false), head: p.borrow(l, set, true)}, c.rope(l) // of which the modules' own are copies
		for i := range p.modules {
			at := c.mtpAt(i)
			p.modules[i] = predictorModule{
				tokenNorm: l.rmsNorm(at+"enorm", c.Hidden, epsilon), stateNorm: l.rmsNorm(at+"hnorm", c.Hidden, epsilon),
				lastNorm: l.rmsNorm(at+"shared_head.norm", c.Hidden, epsilon), fuse: l.linear(2*c.Hidden, false, module(at+"eh_proj", c.Hidden)),
			}
			n.layers = append(n.layers, c.loadLayer(l, c.Layers+i, at, rope))
		}
		return n
	}
	return p.load(&cfg, set, []int{c.Layers})
}

func (c *deepSeek) mtpAt(module int) string { return fmt.Sprintf("model.layers.%d.", c.Layers+module) }
