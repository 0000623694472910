package kernel

// softmaxRound is the multiple of scores that a softmaxKernel takes.
const softmaxRound = 32

type softmaxKernel func(scores, keyScales, valueScales *float32, count int, scale float32) (largest, sum float32)

// Scales are those of integer keys and values, by position. The zero value is none.
type Scales struct{ Keys, Values []float32 }

// Softmax multiplies the scores by the keys' scales, turns them into
// e^((score-largest)*scale), adds those up, and multiplies them by the values' scales.
// What is below ExpFloor may count as that floor.
func (s *Set) Softmax(scores []float32, scales *Scales, scale float32) (largest, sum float32) {
	count, scaled := len(scores), scales.Keys != nil
	// Wider sets are better served by their own vectors.
	if k := s.cacheKernels(); k.softmax != nil && s.PanelWidth == pagePanel && count%softmaxRound == 0 {
		if scaled {
			return k.scaledSoftmax(&scores[0], &scales.Keys[:count][0], &scales.Values[:count][0], count, scale)
		}
		return k.softmax(&scores[0], nil, nil, count, scale)
	}
	if scaled {
		s.Normalize(scores, scores, scales.Keys[:count], 0, 1)
	}
	largest = s.Max(scores)
	sum = s.ExpSum(scores, scores, largest, scale)
	if scaled {
		s.Normalize(scores, scores, scales.Values[:count], 0, 1)
	}
	return largest, sum
}
