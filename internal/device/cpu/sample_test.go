package cpu

import (
	"cmp"
	"math"
	"slices"
	"testing"

	"baton/internal/device"
)

// ranking lists the ids from the likeliest down, lower ids first among equals.
func ranking(logits []float32) []int {
	ids := make([]int, len(logits))
	for i := range ids {
		ids[i] = i
	}
	slices.SortStableFunc(ids, func(a, b int) int { return cmp.Compare(logits[b], logits[a]) })
	return ids
}

// exactDistribution applies temperature, top-k, top-p and min-p by sorting.
func exactDistribution(logits []float32, how device.Sampling) []float64 {
	ids := ranking(logits)
	if how.TopK > 0 {
		ids = ids[:min(how.TopK, len(ids))]
	}
	weight := func(id int) float64 { return math.Exp(float64(logits[id]-logits[ids[0]]) / float64(how.Temperature)) }
	var total, kept float64
	for _, id := range ids {
		total += weight(id)
	}
	p := make([]float64, len(logits))
	for _, id := range ids {
		if kept < float64(how.TopP)*total && weight(id) >= float64(how.MinP) {
			p[id] = weight(id)
			kept += p[id]
		}
	}
	for id := range p {
		p[id] /= kept
	}
	return p
}

// tiedLogits has many equal values.
func (r *rig) tiedLogits(count int, deviation float64) []float32 {
	logits := r.normal(count, deviation)
	for i := range logits {
		logits[i] = float32(math.Round(float64(logits[i])*4) / 4)
	}
	return logits
}

// draws samples the same logits at positions from 0, as one batch.
func (r *rig) draws(logits []float32, how device.Sampling, count int) []device.Token {
	out, hows := make([]device.Token, count), slices.Repeat([]device.Sampling{how}, count)
	past := make([]int32, count)
	for i := range hows {
		hows[i].Past = past[:i]
	}
	r.Sample(out, r.tensor(len(logits), slices.Repeat(logits, count)), hows)
	return out
}

var samplings = []device.Sampling{
	{Temperature: 1, TopP: 1},
	{Temperature: 0.6, TopP: 0.83},
	{Temperature: 1.7, TopK: 7, TopP: 1},
	{Temperature: 2, TopK: 40, TopP: 0.61},
	{Temperature: 1, TopK: 1, TopP: 1},
	{Temperature: 1, TopP: 1e-9},
	{Temperature: 3, TopK: 1 << 40, TopP: 0.999},
	{Temperature: 1e-44, TopP: 0.9},
	{Temperature: 1.3, TopP: 1, MinP: 0.2},
	{Temperature: 2, TopK: 30, TopP: 0.9, MinP: 0.3},
	{Temperature: 1, TopP: 1, MinP: 1},
}

// A draw inverts the cumulative distribution at its noise, so each one can be checked.
func TestSampleInvertsTheExactDistribution(t *testing.T) {
	eachSet(t, func(t *testing.T, r *rig) {
		for _, count := range []int{1, 5, 700, 50257}[:effort(3, 4)] {
			for i, how := range samplings {
				logits := r.tiedLogits(count, []float64{2, 0.3, 5}[i%3])
				p := exactDistribution(logits, how)
				for position, token := range r.draws(logits, how, effort(4, 12)) {
					how.Past = make([]int32, position)
					below := 0.0
					for _, v := range p[:token.ID] {
						below += v
					}
					if u := noise(&how); p[token.ID] == 0 || u < below-1e-4 || u > below+p[token.ID]+1e-4 {
						t.Fatalf("%d logits, %+v: noise %g gave token %d, which has %g from %g on", count, how, u, token.ID, p[token.ID], below)
					}
				}
			}
		}
	})
}

func TestSampleFrequencies(t *testing.T) {
	eachSet(t, func(t *testing.T, r *rig) {
		count, logits := effort(200, 5000), r.tiedLogits(45, 1)
		for _, how := range samplings[:4] {
			seen := make([]float64, len(logits))
			for _, token := range r.draws(logits, how, count) {
				seen[token.ID]++
			}
			for id, p := range exactDistribution(logits, how) {
				want := p * float64(count)
				if math.Abs(seen[id]-want) > 5*math.Sqrt(want) {
					t.Errorf("%+v: token %d came %g times, want about %.1f", how, id, seen[id], want)
				}
			}
		}
	})
}

func TestNoiseDiffersForEverySeedChoiceAndPosition(t *testing.T) {
	seen := map[float64]bool{}
	for i := range 16 * 16 * 16 {
		seen[noise(&device.Sampling{Seed: uint64(i % 16), Choice: i / 16 % 16, Past: make([]int32, i/256)})] = true
	}
	if len(seen) != 16*16*16 {
		t.Errorf("only %d distinct values", len(seen))
	}
}

func TestSampleLogProbs(t *testing.T) {
	eachSet(t, func(t *testing.T, r *rig) {
		for _, count := range []int{3, 300, 50257}[:effort(2, 3)] {
			logits := r.tiedLogits(count, 2)
			ids, total := ranking(logits), 0.0
			for _, logit := range logits {
				total += math.Exp(float64(logit))
			}
			right := func(c device.Candidate) bool { return near(c.LogProb, float64(logits[c.ID])-math.Log(total), 4e-6) }
			how := device.Sampling{Temperature: 2, TopP: 0.9, LogProbs: true, Alternatives: device.MaxAlternatives}
			tokens := r.draws(logits, how, 6)
			for _, token := range tokens {
				if !right(token.Candidate) || ids[token.Rank-1] != int(token.ID) || len(token.Top()) != min(count, how.Alternatives) {
					t.Fatalf("%d logits: %+v is wrong", count, token)
				}
				for i, c := range token.Top() {
					if int(c.ID) != ids[i] || !right(c) {
						t.Fatalf("%d logits: alternative %d is %+v, want token %d", count, i, c, ids[i])
					}
				}
			}
			if alone := r.draws(logits, how, 1)[0]; alone != tokens[0] {
				t.Errorf("alone: %+v; in a batch: %+v", alone, tokens[0])
			}
			if got := r.draws(logits, device.Sampling{TopP: 1}, 1)[0]; got != (device.Token{Candidate: device.Candidate{ID: int32(ids[0])}}) {
				t.Errorf("greedy gave %+v, want just token %d", got, ids[0])
			}
		}
	})
}

func TestSampleSurvivesAnyLogits(t *testing.T) {
	odd := []float32{nan, -infinity, infinity, math.MaxFloat32, -math.MaxFloat32, 0, 1e-44, 1}
	temperatures := []float32{0, 1e-44, 1e-30, 1, 1e30, math.MaxFloat32, infinity}
	eachSet(t, func(t *testing.T, r *rig) {
		for trial := range effort(100, 3000) {
			logits := slices.Repeat([]float32{odd[trial%len(odd)]}, r.between(1, 3*chunkLength))
			for range r.between(0, 3) {
				logits[r.random.IntN(len(logits))] = odd[r.random.IntN(len(odd))]
			}
			how := samplings[r.random.IntN(len(samplings))]
			how.Temperature, how.LogProbs, how.Alternatives = temperatures[r.random.IntN(len(temperatures))], true, 3
			token := r.draws(logits, how, 1)[0]
			possible := func(logit float32) bool { return logit > -infinity }
			if !possible(logits[token.ID]) && slices.ContainsFunc(logits, possible) {
				t.Fatalf("trial %d: picked a logit of %g", trial, logits[token.ID])
			}
			for _, c := range append(token.Top(), token.Candidate) {
				if !(c.LogProb <= 0 && c.LogProb > -infinity) || int(c.ID) >= len(logits) {
					t.Fatalf("trial %d: %+v", trial, c)
				}
			}
		}
	})
}
