package kernel

import (
	"math/rand/v2"
	"testing"
)

func BenchmarkSoftmax(b *testing.B) {
	s, scores := Supported()[0], randomValues(rand.New(rand.NewPCG(1, 2)), 256)
	b.Run("fused", func(b *testing.B) {
		for b.Loop() {
			s.Softmax(scores, &Scales{}, 0.125)
		}
	})
	b.Run("separate", func(b *testing.B) {
		for b.Loop() {
			s.ExpSum(scores, scores, s.Max(scores), 0.125)
		}
	})
}
