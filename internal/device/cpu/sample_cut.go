package cpu

import (
	"math"

	"baton/internal/device/cpu/kernel"
)

// dropLight zeroes the weights below least. The best token weighs 1.
func dropLight(weights []float32, least float32) []float32 {
	if least > 0 {
		for i, weight := range weights {
			if weight < least {
				weights[i] = 0
			}
		}
	}
	return weights
}

// floorUnder finds, in a few passes, a logit above which the weights reach a mass.
func (s *sampler) floorUnder(mass, scale float32) float32 {
	for depth := float32(2); depth < -kernel.ExpFloor; depth *= 1.5 {
		if floor := s.best - depth/scale; s.kernels.SumAtLeast(s.logits, s.weights[:len(s.logits)], floor) >= mass {
			return floor
		}
	}
	return -infinity
}

func (s *sampler) keepAtLeast(floor float32) {
	ids, kept, count := s.ids[:len(s.logits)], s.kept[:len(s.logits)], 0
	for i, largest := range s.maxima {
		if largest < floor {
			continue
		}
		for offset, logit := range chunk(s.logits, i) {
			ids[count], kept[count] = int32(i*chunkLength+offset), logit
			if logit >= floor {
				count++
			}
		}
	}
	s.ids, s.kept = ids[:count], kept[:count]
}

// keepLikeliest keeps k tokens, preferring lower ids among equals.
func (s *sampler) keepLikeliest(k int) {
	// k chunks reach this floor, so at least k tokens do.
	s.keepAtLeast(highestFloor(func(floor float32) bool { return s.kernels.CountAtLeast(s.maxima, floor) >= k }))
	floor := highestFloor(func(floor float32) bool { return s.kernels.CountAtLeast(s.kept, floor) >= k })
	ties, count := k-s.kernels.CountAtLeast(s.kept, math.Nextafter32(floor, infinity)), 0
	for i, logit := range s.kept {
		if logit == floor {
			ties--
		}
		if logit > floor || logit == floor && ties >= 0 {
			s.ids[count], s.kept[count] = s.ids[i], logit
			count++
		}
	}
	s.ids, s.kept = s.ids[:count], s.kept[:count]
}

// keepMass zeroes the weights of all but the fewest tokens that reach a mass,
// preferring lower ids among equals.
func (s *sampler) keepMass(mass float32) {
	weights := s.weights[:len(s.kept)]
	mass = max(mass, 1) // the best token weighs 1, and always stays
	floor := highestFloor(func(floor float32) bool { return s.kernels.SumAtLeast(s.kept, weights, floor) >= mass })
	sum := float64(s.kernels.SumAtLeast(s.kept, weights, math.Nextafter32(floor, infinity)))
	for i, logit := range s.kept {
		if logit == floor && sum < float64(mass) {
			sum += float64(weights[i])
		} else if logit <= floor {
			weights[i] = 0
		}
	}
}

// highestFloor is the largest float32 that passes a test which all lower ones
// pass too, or -Inf if none does.
func highestFloor(passes func(floor float32) bool) float32 {
	const infinityBits = 0x7f800000
	// Floats are ordered as their bits are, read as a sign and a magnitude.
	value := func(rank int64) float32 {
		if rank < 0 {
			return -math.Float32frombits(uint32(-rank))
		}
		return math.Float32frombits(uint32(rank))
	}
	low, high := int64(-infinityBits), int64(infinityBits)
	for low < high {
		if middle := (low + high + 1) >> 1; passes(value(middle)) {
			low = middle
		} else {
			high = middle - 1
		}
	}
	return value(low)
}
