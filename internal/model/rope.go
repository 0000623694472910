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
	LowFactor         float64 `json:"low_freq_factor"`
	HighFactor        float64 `json:"high_freq_factor"`
	OriginalPositions float64 `json:"original_max_position_embeddings"`
	PartialFactor     float64 `json:"partial_rotary_factor"`
}

// resolve merges the spellings, so that equal rotations have equal values.
func (r *ropeConfig) resolve(theta, partialFactor float64) error {
	r.Type, r.OldType = cmp.Or(r.Type, r.OldType, "default"), ""
	r.Theta = cmp.Or(r.Theta, theta, 10000)
	r.PartialFactor = cmp.Or(r.PartialFactor, partialFactor, 1)
	switch {
	case r.Theta < 1:
		return fmt.Errorf("rope_theta is %g: it must be at least 1", r.Theta)
	case r.PartialFactor != 1:
		return fmt.Errorf("partial_rotary_factor %g is not supported: choose a model that rotates whole heads", r.PartialFactor)
	case r.Type == "default":
		return nil
	case r.Type != "linear" && r.Type != "llama3":
		return fmt.Errorf("rope_scaling of type %q is not supported: choose a model with none, linear or llama3", r.Type)
	case r.Factor < 1:
		return fmt.Errorf("rope_scaling.factor is %g or missing: it must be at least 1", r.Factor)
	case r.Type == "llama3" && (r.LowFactor <= 0 || r.HighFactor <= r.LowFactor || r.OriginalPositions <= 0):
		return fmt.Errorf("rope_scaling of type %s needs 0 < low_freq_factor < high_freq_factor, and original_max_position_embeddings", r.Type)
	}
	return nil
}

// positions is the longest sequence. With linear scaling, a config declares the length before it.
func (r *ropeConfig) positions(declared int) int {
	if r.Type == "linear" {
		return int(min(float64(declared)*r.Factor, maxPositions))
	}
	return declared
}

func (r *ropeConfig) inverseFrequencies(headSize int) []float32 {
	frequencies := make([]float32, headSize/2)
	for i := range frequencies {
		frequencies[i] = float32(r.scale(math.Pow(r.Theta, -float64(2*i)/float64(headSize))))
	}
	return frequencies
}

func (r *ropeConfig) scale(frequency float64) float64 {
	switch r.Type {
	case "linear":
		return frequency / r.Factor
	case "llama3":
		// Fast rotations stay, slow ones are stretched, and those between are blended.
		turns := r.OriginalPositions * frequency / (2 * math.Pi)
		kept := min(max((turns-r.LowFactor)/(r.HighFactor-r.LowFactor), 0), 1)
		return frequency * (kept + (1-kept)/r.Factor)
	}
	return frequency
}
