package launch

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"baton/internal/config"
	"baton/internal/host"
)

func TestSharingCores(t *testing.T) {
	cores := []host.Core{{0, 8}, {1, 9}, {2, 10}, {4, 12}, {5}}
	linux := machine{cores: cores, parallelism: 5, canPin: true}
	twoRanks := config.DefaultWorker()
	twoRanks.TensorParallelSize = 2
	for name, c := range map[string]struct {
		machine machine
		options config.Worker
		workers int
		want    string // each worker's threads and cores
	}{
		"disjoint physical cores": {linux, config.Worker{}, 2, "3[0 1 2] 2[4 5]"},
		"just enough":             {linux, config.Worker{}, 5, "1[0] 1[1] 1[2] 1[4] 1[5]"},
		"too few":                 {linux, config.Worker{}, 6, "1[] 1[] 1[] 1[] 1[] 1[]"},
		"under a quota":           {machine{cores, 4, true}, config.Worker{}, 2, "2[] 2[]"},
		"no pinning":              {machine{cores, 5, false}, config.Worker{}, 2, "3[] 2[]"},
		"threads are given":       {linux, config.Worker{Threads: 4}, 2, "4[] 4[]"},
		"two ranks each":          {linux, twoRanks, 2, "1[0 1] 1[2 4]"},
		"more ranks than cores":   {linux, twoRanks, 3, "1[0] 1[1] 1[2]"},
		"cores are given":         {linux, config.Worker{Cores: config.CoreList{9}}, 2, "0[9] 0[9]"},
	} {
		var got []string
		workers := slices.Repeat([]worker{{options: c.options}}, c.workers)
		c.machine.share(workers)
		for _, w := range workers {
			got = append(got, fmt.Sprintf("%d%v", w.options.Threads, w.options.Cores))
		}
		if strings.Join(got, " ") != c.want {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}

func TestSharingMemory(t *testing.T) {
	for want, cache := range map[float64]config.KVCache{
		0.25 / 4: {},
		0.5 / 4:  {FreeGPUMemoryFraction: new(0.5), MaxTokens: 64},
		1.0 / 4:  {MaxTokens: 64},
	} {
		workers := slices.Repeat([]worker{{options: config.Worker{KVCache: cache}}}, 4)
		thisMachine().share(workers)
		for _, w := range workers {
			if got := w.options.KVCache; got.MemoryFraction() != want || got.MaxTokens != cache.MaxTokens {
				t.Errorf("%+v: a worker gets %v and %d tokens, want %v", cache, got.MemoryFraction(), got.MaxTokens, want)
			}
		}
	}
}
