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

// MTPModules is how many modules for multi-token prediction the config declares.
func (c *Config) MTPModules() int {
	if family, ok := c.family.(*deepSeek); ok {
		return family.MTPLayers
	}
	return 0
}

// LoadMTP loads the first module for multi-token prediction, which a DeepSeek checkpoint keeps as one more layer.
func LoadMTP(target *Model, set weights.Set) (*Predictor, error) {
	if err := target.Config.CheckMTP(); err != nil {
		return nil, err
	}
	c := target.Config.family.(*deepSeek)
	at := fmt.Sprintf("model.layers.%d.", c.Layers)
	if !set.Has(at + "eh_proj.weight") {
		return nil, fmt.Errorf("the checkpoint has no MTP layers (it lacks %seh_proj.weight), though its config.json declares them: choose one that kept them, or another decoding_type", at)
	}
	p, cfg, epsilon := &Predictor{target: target}, *target.Config, float32(c.Epsilon)
	cfg.shape.Layers = 1
	cfg.build = func(l *loader) network {
		p.tokenNorm, p.stateNorm = l.rmsNorm(at+"enorm", c.Hidden, epsilon), l.rmsNorm(at+"hnorm", c.Hidden, epsilon)
		p.fuse = l.linear(2*c.Hidden, false, module(at+"eh_proj", c.Hidden))
		return network{
			tokens: p.borrow(l, set, false), head: p.borrow(l, set, true), // of which the module's own are copies
			layers: []layer{c.loadLayer(l, c.Layers, at, c.rope(l))}, norm: l.rmsNorm(at+"shared_head.norm", c.Hidden, epsilon),
		}
	}
	return p.load(&cfg, set, []int{c.Layers})
}
