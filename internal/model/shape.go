package model

import (
	"fmt"
	"math"

	"baton/internal/device"
)

// shape is the sizes of a network. Those of a part that it lacks are 0.
type shape struct {
	Vocabulary, MaxPositions int
	Layers, Hidden, MLP      int
	Heads, KVHeads, HeadSize int             // with latent attention, of the one head that is cached
	Windows                  []device.Window // by layer; nil if all see every position
	Latent                   latentShape

	Routing              device.Routing
	ExpertMLP, SharedMLP int
}

// qkvWidth is what attention's first products give for so many heads.
func (s *shape) qkvWidth(heads, kvHeads int) int {
	if s.Latent.Rank > 0 {
		return heads*(s.Latent.Still+s.Latent.Turning) + s.HeadSize
	}
	return (heads + 2*kvHeads) * s.HeadSize
}

// valueSize is what one head of attention gives.
func (s *shape) valueSize() int {
	if s.Latent.Rank > 0 {
		return s.Latent.Value
	}
	return s.HeadSize
}

// ActiveWeights is about how many weights a step of so many rows reads. Only experts make it grow with the rows.
func (c *Config) ActiveWeights(rows int) float64 {
	s := &c.shape
	mlp := float64(s.MLP)
	if r := &s.Routing; r.Chosen > 0 {
		unchosen := math.Pow(1-float64(r.Chosen)/float64(r.Experts), float64(rows))
		mlp = (1-unchosen)*float64(r.Experts*s.ExpertMLP) + float64(s.SharedMLP)
	}
	layer := float64(s.qkvWidth(s.Heads, s.KVHeads)+s.Heads*s.valueSize()) + 3*mlp
	return float64(s.Hidden) * (float64(s.Layers)*layer + float64(s.Vocabulary))
}

// setWindows gives a window to the layers that has picks. A size of 0 is none.
func (s *shape) setWindows(key string, window device.Window, has func(layer int) bool) error {
	if window.Size < 0 {
		return fmt.Errorf("%s is %d: it must be at least 1, or null", key, window.Size)
	}
	for layer := range s.Layers {
		if window.Size > 0 && window.Size < s.MaxPositions && has(layer) {
			if s.Windows == nil {
				s.Windows = make([]device.Window, s.Layers)
			}
			s.Windows[layer] = window
		}
	}
	return nil
}

// setExperts takes a routing whose number of experts has that key, and each expert's width.
func (s *shape) setExperts(key string, routing device.Routing, width size) error {
	s.Routing, s.ExpertMLP = routing, width.value
	return checkSizes(size{key, routing.Experts, maxCount}, size{"num_experts_per_tok", routing.Chosen, min(routing.Experts, maxChosen)}, width)
}

// size is one named dimension in config.json.
type size struct {
	key        string
	value, max int
}

// Bounds on sizes, far above any published model's, that keep their products from overflowing.
const (
	maxChosen    = 1 << 6
	maxCount     = 1 << 10 // layers, heads, experts, and values in a head
	maxWidth     = 1 << 20
	maxPositions = 1 << 26
)

func checkEpsilon(key string, epsilon float64) error {
	if epsilon <= 0 || epsilon > 1 {
		return fmt.Errorf("%s is %g: it must be above 0, and at most 1", key, epsilon)
	}
	return nil
}

// checkFactor refuses a multiplier that would leave no numbers to compute with.
func checkFactor(key string, factor float64) error {
	if factor < 1.0/maxWidth || factor > maxWidth {
		return fmt.Errorf("%s is %g or missing: it must be from %g to %d", key, factor, 1.0/maxWidth, maxWidth)
	}
	return nil
}

func checkSizes(sizes ...size) error {
	for _, s := range sizes {
		if s.value < 1 || s.value > s.max {
			return fmt.Errorf("%s is %d or missing: it must be from 1 to %d", s.key, s.value, s.max)
		}
	}
	return nil
}
