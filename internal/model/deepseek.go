package model

import (
	"cmp"
	"fmt"
	"math"

	"baton/internal/device"
)

// deepSeek is DeepSeek V2 and V3: latent attention, and after a few dense layers, routed and shared experts.
type deepSeek struct {
	decoder
	Rank        int  `json:"kv_lora_rank"`
	QueryRank   int  `json:"q_lora_rank"`
	Still       int  `json:"qk_nope_head_dim"`
	Turning     int  `json:"qk_rope_head_dim"`
	Value       int  `json:"v_head_dim"`
	Interleaved bool `json:"rope_interleave"`

	DenseLayers   int     `json:"first_k_dense_replace"`
	ExpertStep    int     `json:"moe_layer_freq"`
	ExpertMLP     int     `json:"moe_intermediate_size"`
	Experts       int     `json:"n_routed_experts"`
	SharedExperts int     `json:"n_shared_experts"`
	Chosen        int     `json:"num_experts_per_tok"`
	Groups        int     `json:"n_group"`
	ChosenGroups  int     `json:"topk_group"`
	Method        string  `json:"topk_method"`
	Scoring       string  `json:"scoring_func"`
	Normalize     bool    `json:"norm_topk_prob"`
	Scale         float64 `json:"routed_scaling_factor"`

	MTPLayers int `json:"num_nextn_predict_layers"`
}

// biasedMethod is V3's: a learned bias takes part in choosing experts, but not in weighing them.
const biasedMethod = "noaux_tc"

func newDeepSeekV2() architecture {
	return &deepSeek{
		decoder: decoder{MaxPositions: 2048, Epsilon: 1e-6},
		Rank:    512, QueryRank: 1536, Still: 128, Turning: 64, Value: 128, Interleaved: true,
		ExpertStep: 1, Experts: 64, SharedExperts: 2, Method: "greedy", Scoring: "softmax", Scale: 1,
	}
}

func newDeepSeekV3() architecture {
	return &deepSeek{
		decoder: decoder{MaxPositions: 4096, Epsilon: 1e-6},
		Rank:    512, QueryRank: 1536, Still: 128, Turning: 64, Value: 128, Interleaved: true,
		DenseLayers: 3, ExpertStep: 1, Experts: 256, SharedExperts: 1, Chosen: 8, Groups: 8, ChosenGroups: 4,
		Method: biasedMethod, Scoring: "sigmoid", Normalize: true, Scale: 2.5,
	}
}

func (c *deepSeek) resolve() (shape, error) {
	c.KVHeads, c.HeadSize = 1, 2 // whatever the file says, the latent decides them
	s, err := c.decoder.resolve()
	s.HeadSize, s.SharedMLP = c.Rank+c.Turning, c.SharedExperts*c.ExpertMLP
	s.Latent = latentShape{c.Rank, c.QueryRank, c.Still, c.Turning, c.Value}
	routing, routingErr := c.routing()
	err = cmp.Or(err, s.setExperts("n_routed_experts", routing, size{"moe_intermediate_size", c.ExpertMLP, maxWidth}), checkSizes(
		size{"kv_lora_rank", c.Rank, maxCount}, size{"q_lora_rank", cmp.Or(c.QueryRank, 1), maxWidth}, size{"v_head_dim", c.Value, maxCount},
		size{"qk_nope_head_dim", c.Still, maxCount}, size{"qk_rope_head_dim", c.Turning, maxCount},
		size{"n_shared_experts", cmp.Or(c.SharedExperts, 1), maxChosen}, size{"moe_layer_freq", c.ExpertStep, maxCount},
	), checkFactor("routed_scaling_factor", c.Scale), routingErr)
	if err == nil && c.Turning%2 != 0 {
		err = fmt.Errorf("qk_rope_head_dim is %d: it must be even", c.Turning)
	}
	return s, err
}

func (c *deepSeek) routing() (device.Routing, error) {
	r := device.Routing{Experts: c.Experts, Chosen: c.Chosen, Sigmoid: c.Scoring == "sigmoid", Normalize: c.Normalize, Scale: float32(c.Scale)}
	perGroup, known := map[string]int{"greedy": 0, "group_limited_greedy": 1, biasedMethod: 2}[c.Method]
	switch {
	case !known:
		return r, fmt.Errorf("topk_method %q is not supported: choose a model with greedy, group_limited_greedy or %s", c.Method, biasedMethod)
	case !r.Sigmoid && c.Scoring != "softmax":
		return r, fmt.Errorf("scoring_func %q is not supported: choose a model with softmax or sigmoid", c.Scoring)
	case perGroup == 0 || c.Groups == c.ChosenGroups:
		return r, nil
	case c.ChosenGroups < 1 || c.ChosenGroups > c.Groups || c.Experts%c.Groups != 0 || c.Experts/c.Groups < perGroup || c.Experts/c.Groups*c.ChosenGroups < c.Chosen:
		return r, fmt.Errorf("n_group is %d and topk_group %d: the %d experts must make equal groups, and those chosen must hold num_experts_per_tok, %d", c.Groups, c.ChosenGroups, c.Experts, c.Chosen)
	}
	r.Groups, r.ChosenGroups, r.PerGroup = c.Groups, c.ChosenGroups, perGroup
	return r, nil
}

func (c *deepSeek) build(l *loader) network {
	rope := c.rope(l)
	return c.network(l, l.rmsNorm, func(i int, at string) layer { return c.loadLayer(l, i, at, rope) })
}

func (c *deepSeek) rope(l *loader) device.Rope {
	rope := l.rope(c.Rope.inverseFrequencies(c.Turning))
	rope.HeadSize = c.Rank + c.Turning
	return rope
}

func (c *deepSeek) loadLayer(l *loader, index int, at string, rope device.Rope) layer {
	return c.layer(l, at, c.latentHeads(l, at+"self_attn.", rope), c.AttentionBias, c.feedForward(l, index, at+"mlp."))
}

func (c *deepSeek) latentHeads(l *loader, at string, rope device.Rope) *latentHeads {
	const epsilon = 1e-6 // these two norms disregard rms_norm_eps
	turning := func(name string, heads, headSize int) part {
		if c.Interleaved {
			return module(at+name, heads*headSize).pairedByHalves(headSize, c.Turning)
		}
		return module(at+name, heads*headSize)
	}
	h := &latentHeads{
		latent:     l.whole(c.Hidden, c.AttentionBias, turning("kv_a_proj_with_mqa", 1, c.Rank+c.Turning)),
		latentNorm: l.rmsNorm(at+"kv_a_layernorm", c.Rank, epsilon),
		rope:       rope,
		ropeScale:  []float32{float32(c.Rope.productScale())},
		scale:      float32(c.Rope.headScale() / math.Sqrt(float64(c.Still+c.Turning))),
	}
	if c.QueryRank == 0 {
		h.query = l.queries(c.Hidden, turning("q_proj", c.Heads, c.Still+c.Turning))
	} else {
		h.compressQuery = l.linear(c.Hidden, c.AttentionBias, module(at+"q_a_proj", c.QueryRank))
		h.queryNorm = l.rmsNorm(at+"q_a_layernorm", c.QueryRank, epsilon)
		h.query = l.queries(c.QueryRank, turning("q_b_proj", c.Heads, c.Still+c.Turning))
	}
	h.loadHeads(l, at+"kv_b_proj")
	return h
}

func (c *deepSeek) feedForward(l *loader, index int, at string) feedForward {
	if index < c.DenseLayers || index%c.ExpertStep != 0 {
		return feedForward{mlp: c.mlp(l, at, c.MLP, false)}
	}
	f := feedForward{experts: l.experts(at+"gate", false, l.separateExperts(at+"experts.", "gate_proj", "up_proj", "down_proj"))}
	if c.Method == biasedMethod {
		f.experts.choiceBias = l.vector(tensor(at+"gate.e_score_correction_bias", c.Experts))
	}
	if c.SharedExperts > 0 {
		f.mlp = c.mlp(l, at+"shared_experts.", l.shape.SharedMLP, false)
	}
	return f
}
