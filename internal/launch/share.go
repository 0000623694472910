package launch

import (
	"slices"

	"baton/internal/config"
	"baton/internal/host"
)

// machine is what the workers have to share.
type machine struct {
	cores []host.Core
	// parallelism is below len(cores) under a CPU quota.
	parallelism int
	canPin      bool
}

func thisMachine() machine {
	return machine{cores: host.Cores(), parallelism: host.Parallelism(), canPin: host.CanPin}
}

// share changes the workers' options so that together they use no more memory
// and CPU time than the greediest of them would alone.
func (m machine) share(workers []worker) {
	ranks := 0
	for _, w := range workers {
		ranks += ranksOf(w.options)
	}
	// Under a quota the cores are shared with strangers, and pinning would only
	// keep threads from moving to idle ones.
	pin := m.canPin && m.parallelism == len(m.cores) && m.parallelism >= ranks &&
		!slices.ContainsFunc(workers, func(w worker) bool { return len(w.options.Cores) > 0 })
	// Earlier workers take the remainder: they prefill, which gains most from a core.
	free, spare := m.cores, m.parallelism%ranks
	for i := range workers {
		w, n := &workers[i].options, ranksOf(workers[i].options)
		w.KVCache.FreeGPUMemoryFraction = new(memoryFraction(w.KVCache) / float64(len(workers)))
		if w.Threads > 0 || len(w.Cores) > 0 {
			continue
		}
		w.Threads = m.parallelism / ranks
		if spare >= n {
			w.Threads, spare = w.Threads+1, spare-n
		}
		w.Threads = max(1, w.Threads)
		switch {
		case pin:
			for _, core := range free[:w.Threads*n] {
				w.Cores = append(w.Cores, core[0])
			}
			free = free[w.Threads*n:]
		case m.canPin && n > 1 && m.parallelism < ranks:
			// Given fewer cores than ranks, a worker neither pins them nor lets them spin.
			w.Cores = config.CoreList{m.cores[i%len(m.cores)][0]}
		}
	}
}

func ranksOf(w config.Worker) int { return max(1, w.Ranks()) }

// memoryFraction is the share of free memory that a worker alone would allow
// itself. The default share does not shrink a size that was asked for.
func memoryFraction(cache config.KVCache) float64 {
	if cache.FreeGPUMemoryFraction == nil && (cache.MaxTokens > 0 || cache.MaxGPUTotalBytes > 0) {
		return 1
	}
	return cache.MemoryFraction()
}
