package kvcache

import (
	"math/rand/v2"
	"slices"
	"testing"
)

// Others open, grow, publish and release tables that begin as the waiting one does.
func TestARememberedRefusalIsNeverWrong(t *testing.T) {
	prompt, remembered := []int32{1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12}, 0
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 0))
		p := NewPool(Options{Blocks: 9, TokensPerBlock: 2, Reuse: true})
		var waiting Table
		var others [3]Table
		var tokens [3][]int32
		for range 60 {
			switch i := random.IntN(len(others)); {
			case len(others[i].Blocks) == 0:
				tokens[i] = append(slices.Clone(prompt[:random.IntN(len(prompt))]), 20, 21)
				p.Open(&others[i], tokens[i], len(tokens[i]), 0)
			case random.IntN(4) == 0:
				p.Release(&others[i], nil)
			case random.IntN(2) == 0:
				p.Advance(&others[i], tokens[i][:random.IntN(len(tokens[i]))])
			default:
				p.Grow(&others[i], 2*len(others[i].Blocks)+1)
			}
			spare := random.IntN(3)
			sure := p.StillRefuses(&waiting, prompt, len(prompt), spare)
			if sure {
				remembered++
			}
			if sure && random.IntN(2) == 0 {
				continue // as the scheduler does, so that a refusal grows old
			}
			if _, ok := p.Open(&waiting, prompt, len(prompt), spare); ok && sure {
				t.Fatalf("seed %d: a table that fits was refused", seed)
			}
			p.Release(&waiting, nil)
		}
	}
	if remembered < 1000 {
		t.Errorf("only %d refusals were remembered", remembered)
	}
}
