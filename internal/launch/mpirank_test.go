package launch

import (
	"slices"
	"strings"
	"testing"

	"baton/internal/config"
)

func threeWorkers() config.Disagg {
	cfg := config.DefaultDisagg()
	cfg.ContextServers.NumInstances, cfg.ContextServers.Worker.TensorParallelSize = 2, 2
	cfg.GenerationServers.Worker.PipelineParallelSize = 3
	return cfg
}

func TestWorkersTakeConsecutiveRanks(t *testing.T) {
	var names []string
	for number := range 7 {
		rank, err := RankOf(threeWorkers(), number, 7)
		if err != nil {
			t.Fatal(err)
		}
		names = append(names, rank.Name)
	}
	if want := strings.Fields("context-0 context-0 context-1 context-1 generation-0 generation-0 generation-0"); !slices.Equal(names, want) {
		t.Errorf("got %v", names)
	}
	for size, want := range map[int]string{0: "no launcher", 6: "started 6", 8: "started 8"} {
		_, err := RankOf(threeWorkers(), 0, size)
		if err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), "need 7 ranks (context: 2 x tp 2 x pp 1; generation: 1 x tp 1 x pp 3)") {
			t.Errorf("size %d: %v", size, err)
		}
	}
}

func TestARankSharesOnlyWhatItsNeighboursHave(t *testing.T) {
	cfg := threeWorkers()
	// The launcher gave each context worker its own cores on one host.
	seats := []seat{{"a", "0-7"}, {"a", "0-7"}, {"a", "8-15"}, {"a", "8-15"}, {"b", "0-7"}, {"b", "0-7"}, {"b", "0-7"}}
	fitted := func(number int) (config.Worker, error) {
		rank, err := RankOf(cfg, number, len(seats))
		if err == nil {
			err = rank.fit(seats, seats[number], 8)
		}
		return rank.Options, err
	}
	if _, err := fitted(0); err == nil || !strings.Contains(err.Error(), "context-0 has no address") {
		t.Errorf("with no urls: %v", err)
	}
	cfg.ContextServers.URLs, cfg.GenerationServers.URLs = []string{"a:1", "a:2"}, []string{"b:1"}
	for number, want := range map[int]struct {
		threads int
		memory  float64
	}{2: {4, 0.125}, 4: {2, 0.25}} {
		if w, err := fitted(number); err != nil || w.Threads != want.threads || w.KVCache.MemoryFraction() != want.memory {
			t.Errorf("rank %d has %d threads and %g of the memory: %v", number, w.Threads, w.KVCache.MemoryFraction(), err)
		}
	}
}
