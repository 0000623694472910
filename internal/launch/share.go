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
	n := len(workers)
	// Under a quota the cores are shared with strangers, and pinning would only
	// keep threads from moving to idle ones.
	pin := m.canPin && m.parallelism == len(m.cores) && m.parallelism >= n &&
		!slices.ContainsFunc(workers, func(w worker) bool { return len(w.options.Cores) > 0 })
	free := m.cores
	for i := range workers {
		w := &workers[i].options
		w.KVCache.FreeGPUMemoryFraction = new(memoryFraction(w.KVCache) / float64(n))
		if w.Threads > 0 || len(w.Cores) > 0 {
			continue
		}
		// Earlier workers take the remainder: they prefill, which gains most from a core.
		w.Threads = max(1, (m.parallelism+n-1-i)/n)
		if pin {
			for _, core := range free[:w.Threads] {
				w.Cores = append(w.Cores, core[0])
			}
			free = free[w.Threads:]
		}
	}
}

// memoryFraction is the share of free memory that a worker alone would allow
// itself. The default share does not shrink a size that was asked for.
func memoryFraction(cache config.KVCache) float64 {
	if cache.FreeGPUMemoryFraction == nil && (cache.MaxTokens > 0 || cache.MaxGPUTotalBytes > 0) {
		return 1
	}
	return cache.MemoryFraction()
}
