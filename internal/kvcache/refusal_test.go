package kvcache

import (
	"math/rand/v2"
	"slices"
	"testing"

	"baton/internal/device"
)

// Others open, grow, publish and release tables that begin as the waiting one does.
func TestARememberedRefusalIsNeverWrong(t *testing.T) {
	prompt, remembered := []int32{1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12}, 0
	for seed := range uint64(600) {
		random := rand.New(rand.NewPCG(seed, 0))
		windows := [][]device.Window{{{}}, {{}, {Size: 3}}, {{Size: 5}}}[seed%3]
		p := NewPool(Options{Blocks: []int{9, 15, 9}[seed%3], TokensPerBlock: 2, Reuse: true, Windows: windows, Ahead: 4})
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
				p.Advance(&others[i], tokens[i][:min(others[i].next+random.IntN(5), len(tokens[i]))])
			default:
				p.Grow(&others[i], others[i].Room()+2)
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
