package model

import (
	"cmp"
	"fmt"
	"math"
)

// ropeConfig is rope_scaling, or rope_parameters as transformers 5 writes it.
type ropeConfig struct {
	Type              string  `json:"rope_type"`
	OldType           string  `json:"type"`
	Theta             float64 `json:"rope_theta"`
	Factor            float64 `json:"factor"`
	OriginalPositions float64 `json:"original_max_position_embeddings"`
	PartialFactor     float64 `json:"partial_rotary_factor"`

	// Llama 3's.
	LowFactor  float64 `json:"low_freq_factor"`
	HighFactor float64 `json:"high_freq_factor"`

	// YaRN's.
	FastTurns       float64 `json:"beta_fast"`
	SlowTurns       float64 `json:"beta_slow"`
	Truncate        *bool   `json:"truncate"`
	AttentionFactor float64 `json:"attention_factor"`
	Gain            float64 `json:"mscale"`
	HeadGain        float64 `json:"mscale_all_dim"`
}

// resolve merges the spellings, so that equal rotations have equal values.
func (r *ropeConfig) resolve(theta, partialFactor float64, positions int) error {
	r.Type, r.OldType = cmp.Or(r.Type, r.OldType, "default"), ""
	r.Theta = cmp.Or(r.Theta, theta, 10000)
	r.PartialFactor = cmp.Or(r.PartialFactor, partialFactor, 1)
	switch {
	case r.Theta <= 1:
		return fmt.Errorf("rope_theta is %g: it must be above 1", r.Theta)
	case r.PartialFactor != 1:
		return fmt.Errorf("partial_rotary_factor %g is not supported: choose a model that rotates whole heads", r.PartialFactor)
	case r.Type == "default":
		return nil
	case r.Type != "linear" && r.Type != "llama3" && r.Type != "yarn":
		return fmt.Errorf("rope_scaling of type %q is not supported: choose a model with none, linear, llama3 or yarn", r.Type)
	case r.Factor < 1:
		return fmt.Errorf("rope_scaling.factor is %g or missing: it must be at least 1", r.Factor)
	case r.Type == "llama3" && (r.LowFactor <= 0 || r.HighFactor < r.LowFactor || r.OriginalPositions <= 0):
		return fmt.Errorf("rope_scaling of type %s needs 0 < low_freq_factor <= high_freq_factor, and original_max_position_embeddings", r.Type)
	case r.Type == "yarn":
		return r.resolveYaRN(positions)
	}
	return nil
}

func (r *ropeConfig) resolveYaRN(positions int) error {
	r.OriginalPositions = cmp.Or(r.OriginalPositions, float64(positions))
	r.FastTurns, r.SlowTurns, r.Truncate = cmp.Or(r.FastTurns, 32), cmp.Or(r.SlowTurns, 1), cmp.Or(r.Truncate, new(true))
	if r.Gain != 0 && r.HeadGain != 0 {
		r.AttentionFactor = cmp.Or(r.AttentionFactor, r.magnitude(r.Gain)/r.magnitude(r.HeadGain))
	}
	r.AttentionFactor = cmp.Or(r.AttentionFactor, r.magnitude(1))
	if r.SlowTurns <= 0 || r.FastTurns < r.SlowTurns || r.OriginalPositions < 1 {
		return fmt.Errorf("rope_scaling of type %s needs 0 < beta_slow <= beta_fast, and original_max_position_embeddings of at least 1", r.Type)
	}
	return cmp.Or(checkFactor("rope_scaling.attention_factor", r.AttentionFactor), checkFactor("the square of what rope_scaling.mscale_all_dim gives", r.headScale()))
}

// magnitude is how much YaRN lengthens queries and keys, so that attention over more positions stays as sharp.
func (r *ropeConfig) magnitude(gain float64) float64 { return 1 + float64(0.1*gain*math.Log(r.Factor)) }

// productScale is the factor on the product of a query's and a key's turning values.
func (r *ropeConfig) productScale() float64 {
	if r.Type != "yarn" {
		return 1
	}
	return r.AttentionFactor * r.AttentionFactor
}

// headScale is DeepSeek's further factor, on the product of whole heads.
func (r *ropeConfig) headScale() float64 {
	if r.Type != "yarn" {
		return 1
	}
	return r.magnitude(r.HeadGain) * r.magnitude(r.HeadGain)
}

// positions is the longest sequence. With scaling, a config may declare the length before it.
func (r *ropeConfig) positions(declared int) int {
	switch r.Type {
	case "linear":
		return int(min(float64(declared)*r.Factor, maxPositions))
	case "yarn":
		return max(declared, int(min(r.OriginalPositions*r.Factor, maxPositions)))
	}
	return declared
}

func (r *ropeConfig) inverseFrequencies(headSize int) []float32 {
	frequencies := make([]float32, headSize/2)
	for i := range frequencies {
		frequency := math.Pow(r.Theta, -float64(2*i)/float64(headSize))
		if r.Type != "default" {
			kept := min(max(r.kept(frequency, i, headSize), 0), 1)
			frequency *= kept + (1-kept)/r.Factor
		}
		frequencies[i] = float32(frequency)
	}
	return frequencies
}

// kept is 1 or more for a fast rotation, which stays, and 0 or less for a slow one, which is stretched. Those between are blended.
func (r *ropeConfig) kept(frequency float64, index, headSize int) float64 {
	const least = 0.001 // of a ramp's length
	switch r.Type {
	case "llama3":
		turns := r.OriginalPositions * frequency / (2 * math.Pi)
		return (turns - r.LowFactor) / max(r.HighFactor-r.LowFactor, least)
	case "yarn":
		indexOf := func(turns float64) float64 {
			return float64(headSize) * math.Log(r.OriginalPositions/(2*math.Pi*turns)) / (2 * math.Log(r.Theta))
		}
		fast, slow := indexOf(r.FastTurns), indexOf(r.SlowTurns)
		if *r.Truncate {
			fast, slow = math.Floor(fast), math.Ceil(slow)
		}
		fast, slow = max(fast, 0), min(slow, float64(headSize-1))
		return 1 - (float64(index)-fast)/max(slow-fast, least)
	}
	return 0
}
