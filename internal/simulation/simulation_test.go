package simulation

import (
	"flag"
	"maps"
	"slices"
	"testing"
)

var (
	seeds     = flag.Uint64("seeds", 200, "how many seeds to simulate")
	firstSeed = flag.Uint64("first_seed", 0, "the seed to begin with")
)

func TestSimulation(t *testing.T) {
	all := tally{}
	for seed := *firstSeed; seed < *firstSeed+*seeds; seed++ {
		counts, err := simulate(seed)
		if err != nil {
			t.Fatalf("%v\nreplay it with: go test ./internal/simulation -run TestSimulation -first_seed %d -seeds 1", err, seed)
		}
		for what, count := range counts {
			all[what] += count
		}
	}
	for _, what := range slices.Sorted(maps.Keys(all)) {
		t.Logf("%8d %s", all[what], what)
	}
	// Each must happen at least so often in a hundred seeds.
	for what, least := range map[string]int{
		"answered": 1000, "cancelled": 50, "crashes": 30, "freezes": 15, "streams handed on": 5, "role changes": 15, "resumes": 50,
		"hand-overs": 300, "hand-overs recomputed": 30, "holds expired": 5, "preemptions": 30, "given up as deadly": 1,
		"prompts claimed during prefill": 50,
	} {
		if all[what] < least*int(*seeds/100) {
			t.Errorf("the runs were too gentle: only %d %s", all[what], what)
		}
	}
}

func TestASeedReplaysExactly(t *testing.T) {
	for seed := range uint64(10) {
		first, _ := simulate(seed)
		if again, _ := simulate(seed); !maps.Equal(first, again) {
			t.Errorf("seed %d gives %v, and then %v", seed, first, again)
		}
	}
}
