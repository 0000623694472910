package model

// llama is Llama 2 and 3.
type llama struct {
	decoder
	MLPBias bool `json:"mlp_bias"`
}

func newLlama() architecture { return &llama{decoder: decoder{MaxPositions: 2048, Epsilon: 1e-6}} }

func (c *llama) build(l *loader) network {
	rope := l.rope(c.Rope.inverseFrequencies(c.HeadSize))
	return c.network(l, l.rmsNorm, func(_ int, at string) layer {
		h := c.heads(l, at, c.AttentionBias, rope)
		return c.layer(l, at, h, c.AttentionBias, feedForward{mlp: c.mlp(l, at+"mlp.", c.MLP, c.MLPBias)})
	})
}
