package cpu

import (
	"slices"
	"testing"

	"baton/internal/device"
)

func TestAdjustmentsApplyInOrder(t *testing.T) {
	logits, past := []float32{4, -4, 2, 1, 8}, []int32{0, 1, 2, 2, 2, 0}
	var a adjuster
	a.reserve(len(logits))
	for _, c := range []struct {
		how  device.Sampling
		want []float32
	}{
		{device.Sampling{Penalties: device.Penalties{Repetition: 2}}, []float32{2, -8, 1, 1, 8}},
		{device.Sampling{Penalties: device.Penalties{Presence: 1}}, []float32{3, -5, 1, 1, 8}},
		{device.Sampling{Penalties: device.Penalties{Frequency: 0.5}}, []float32{3, -4.5, 0.5, 1, 8}},
		{device.Sampling{Penalties: device.Penalties{Repetition: 2, Presence: 1, Frequency: 1, From: 3}}, []float32{0, -8, -2, 1, 8}},
		{device.Sampling{Penalties: device.Penalties{Repetition: 2}, Bias: []device.Bias{{ID: 1, Value: 10}, {ID: 3, Value: -1}}}, []float32{2, 3, 1, 0, 8}},
		{device.Sampling{Banned: []int32{4, 99, -1}, Bias: []device.Bias{{ID: 4, Value: 100}}}, []float32{4, -4, 2, 1, -infinity}},
	} {
		c.how.Past = past
		if got := a.apply(logits, &c.how); !adjusts(&c.how) || !slices.Equal(got, c.want) {
			t.Errorf("%+v: got %v, want %v", c.how, got, c.want)
		}
	}
}

func TestOneRowServesManyDrawsWithTheModelsOwnLogProbabilities(t *testing.T) {
	eachSet(t, func(t *testing.T, r *rig) {
		out := make([]device.Token, 4)
		r.Sample(out, r.tensor(3, []float32{1, 3, 2, 5, 0, 0}), []device.Sampling{
			{LogProbs: true, Banned: []int32{1}},
			{LogProbs: true, SameRow: true},
			{LogProbs: true, SameRow: true, ScoreLast: true, Past: []int32{0, 2}},
			{},
		})
		if out[0].ID != 2 || out[0].Rank != 2 || out[1].ID != 1 || out[2] != out[0] || out[3].ID != 0 {
			t.Errorf("got %v, %v, %v and %v", out[0].Candidate, out[1].Candidate, out[2].Candidate, out[3].Candidate)
		}
	})
}
