package launch

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"

	"baton/internal/config"
	"baton/internal/mpi"
)

// A Rank is one process's part in a job that runs all workers of a file.
type Rank struct {
	// Name and Number are its worker's.
	Name   string
	Number int
	// Options are its worker's too.
	Options config.Worker

	cfg config.Disagg
}

// RankOf gives each worker, context ones first, as many consecutive ranks of a
// job of that size as its layout has.
func RankOf(cfg config.Disagg, rank, size int) (Rank, error) {
	workers := plan(cfg)
	numbers := workerNumbers(workers)
	if size == len(numbers) && rank < size {
		w := workers[numbers[rank]]
		return Rank{Name: w.name, Number: numbers[rank], Options: w.options, cfg: cfg}, nil
	}
	var needs []string
	for s, section := range cfg.Sections() {
		if n := len(slices.DeleteFunc(slices.Clone(workers), func(w worker) bool { return w.section != s })); n > 0 {
			needs = append(needs, fmt.Sprintf("%s: %d x tp %d x pp %d", strings.ToLower(roles[s]), n, section.Worker.TensorParallelSize, section.Worker.PipelineParallelSize))
		}
	}
	started := fmt.Sprintf("the launcher started %d", size)
	if size == 0 {
		started = "no launcher started this process"
	}
	return Rank{}, fmt.Errorf("the file's workers need %d ranks (%s), but %s: use mpirun -n %[1]d, or srun -n %[1]d", len(numbers), strings.Join(needs, "; "), started)
}

// workerNumbers returns each rank's worker.
func workerNumbers(workers []worker) (numbers []int) {
	for number, w := range workers {
		numbers = append(numbers, slices.Repeat([]int{number}, w.options.Ranks())...)
	}
	return numbers
}

// A seat is where a rank runs: its host, and the cores that the launcher left it there.
type seat struct{ host, cores string }

// Settle learns where the job's other ranks run, and fits the options to that.
// Every rank calls it.
func (r *Rank) Settle(ctx context.Context, world *mpi.Comm) error {
	host, err := os.Hostname()
	if err != nil {
		return err
	}
	m := thisMachine()
	gathered, err := world.AllGather(ctx, fmt.Append(nil, host, "\n", m.cores))
	if err != nil {
		return err
	}
	seats := make([]seat, len(gathered))
	for rank, text := range gathered {
		seats[rank].host, seats[rank].cores, _ = strings.Cut(string(text), "\n")
	}
	return r.fit(seats, seats[world.Rank()], m.parallelism)
}

// fit divides the memory among the workers on this host, and the cores among the ranks that have the same ones.
func (r *Rank) fit(seats []seat, mine seat, parallelism int) error {
	numbers, neighbours, rivals, isAlone := workerNumbers(plan(r.cfg)), map[int]bool{}, 0, true
	for rank, s := range seats {
		if s.host != mine.host {
			isAlone = false
			continue
		}
		neighbours[numbers[rank]] = true
		if s.cores == mine.cores {
			rivals++
		}
	}
	w := &r.Options
	w.KVCache.FreeGPUMemoryFraction = new(memoryFraction(w.KVCache) / float64(len(neighbours)))
	if w.Threads == 0 && len(w.Cores) == 0 {
		w.Threads = max(1, parallelism/rivals)
	}
	if w.Port == 0 && !isAlone {
		if !r.cfg.HasStore() {
			return fmt.Errorf("the job spans hosts, and %s has no address: list each worker's host:port in urls, or set disagg_cluster", r.Name)
		}
		w.Host = "0.0.0.0"
	}
	return nil
}
