package cpu

import (
	"cmp"
	"math"
	"slices"

	"baton/internal/device"
)

// describe fills in the log-probabilities. They are never NaN or infinite, so
// that they can be written as JSON.
func (s *sampler) describe(token *device.Token, alternatives int) {
	logTotal := float32(math.Log(float64(max(1, s.weigh(s.logits, 1)))))
	logProb := func(logit float32) float32 {
		if logit == s.best {
			return 0 - logTotal
		}
		if p := logit - s.best - logTotal; p >= -math.MaxFloat32 {
			return p
		}
		return -math.MaxFloat32
	}
	logit := s.logits[token.ID]
	token.LogProb = logProb(logit)
	token.Rank = int32(1 + s.kernels.CountAtLeast(s.logits[:token.ID], logit))
	if logit < s.best {
		token.Rank += int32(s.kernels.CountAtLeast(s.logits[token.ID:], math.Nextafter32(logit, infinity)))
	}
	if alternatives < 1 {
		return
	}
	s.keepLikeliest(alternatives)
	token.Count = int32(min(alternatives, len(s.ids)))
	top := token.Top()
	for i := range top {
		top[i].ID = s.ids[i]
	}
	slices.SortStableFunc(top, func(a, b device.Candidate) int { return cmp.Compare(s.logits[b.ID], s.logits[a.ID]) })
	for i := range top {
		top[i].LogProb = logProb(s.logits[top[i].ID])
	}
}
