package ranks

import (
	"cmp"
	"fmt"
	"slices"

	"baton/internal/host"
)

// Seat is one rank's share of its machine's processors.
type Seat struct {
	Threads int
	Cores   []int // to pin the threads to, if any
	Spin    bool  // every thread of the worker has a core, so waiting may keep it
	nodes   []int // the CPUs of the NUMA nodes that the rank stays on, if there are several
}

// machine is what the ranks on it have to share.
type machine struct {
	cores       []host.Core
	nodes       [][]int
	parallelism int // below len(cores) under a CPU quota
	canPin      bool
}

// TakeSeat moves this process to its NUMA nodes. threads is for each rank, and
// cores for all of the worker's ranks on this machine; either may be left empty.
func (w *World) TakeSeat(threads int, cores []int) (Seat, error) {
	// Ranks that a launcher has bound to different cores do not compete.
	rivals := slices.DeleteFunc(w.Neighbours(), func(rank int) bool { return w.cards[rank].Cores != w.cards[w.rank].Cores })
	m := machine{cores: host.Cores(), nodes: host.Nodes(), parallelism: host.Parallelism(), canPin: host.CanPin}
	seat := m.seat(slices.Index(rivals, w.rank), len(rivals), threads, cores)
	if len(seat.nodes) > 0 {
		if err := host.Confine(seat.nodes); err != nil {
			return Seat{}, fmt.Errorf("keep rank %d on the NUMA nodes of CPUs %v: %w", w.rank, seat.nodes, err)
		}
	}
	return seat, nil
}

func (m machine) seat(index, ranks, threads int, chosen []int) Seat {
	cpus, usable := chosen, len(chosen)
	if len(chosen) == 0 {
		cpus, usable = m.cpusByNode(), m.parallelism
	}
	// Ranks work in lockstep, so one with more threads than another would gain nothing.
	seat := Seat{Threads: cmp.Or(threads, max(1, usable/ranks))}
	if seat.Spin = seat.Threads*ranks <= usable; len(cpus) < ranks {
		return seat
	}
	own := cpus[index*len(cpus)/ranks : (index+1)*len(cpus)/ranks]
	// A worker that was told to leave cores idle may have neighbours, who would pick the same ones.
	takesAll := m.canPin && seat.Spin && usable == len(cpus) && seat.Threads == usable/ranks
	if len(chosen) > 0 || takesAll {
		seat.Cores = own
	}
	for _, node := range m.nodes {
		if len(m.nodes) > 1 && slices.ContainsFunc(own, func(cpu int) bool { return slices.Contains(node, cpu) }) {
			seat.nodes = append(seat.nodes, node...)
		}
	}
	return seat
}

// cpusByNode lists one CPU of each core, so that a run of them spans few nodes.
func (m machine) cpusByNode() (cpus []int) {
	for _, core := range m.cores {
		cpus = append(cpus, core[0])
	}
	nodeOf := func(cpu int) int {
		return slices.IndexFunc(m.nodes, func(node []int) bool { return slices.Contains(node, cpu) })
	}
	slices.SortStableFunc(cpus, func(a, b int) int { return nodeOf(a) - nodeOf(b) })
	return cpus
}
