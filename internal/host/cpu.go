// Package host reports what the machine offers this process: memory and CPUs,
// within its cgroup limits and affinity mask. How to use them is left to callers.
package host

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// A Core is one physical core: the numbers of its usable logical CPUs
// (hyper-thread siblings), in ascending order. It is never empty.
type Core []int

// Cores returns the physical cores that this process may run on, ordered by
// their first CPU. It is never empty.
func Cores() []Core {
	return usableCores()
}

// Parallelism returns how many compute threads this process can keep busy: one
// for each of [Cores], but no more than its cgroup's CPU quota pays for.
func Parallelism() int {
	n := len(Cores())
	if quota, ok := cpuQuota(); ok {
		n = min(n, max(1, int(quota)))
	}
	return n
}

// maxCPU is above any machine's count, and keeps "0-999999999" from filling memory.
const maxCPU = 8191

// ParseCPUList reads a list such as "0-3,8", as taskset and the kernel write
// it. The numbers keep their order, and none may occur twice.
func ParseCPUList(list string) ([]int, error) {
	var cpus []int
	for part := range strings.SplitSeq(list, ",") {
		from, to, isRange := strings.Cut(part, "-")
		if !isRange {
			to = from
		}
		first, err1 := strconv.Atoi(strings.TrimSpace(from))
		last, err2 := strconv.Atoi(strings.TrimSpace(to))
		if err1 != nil || err2 != nil || first > last || last > maxCPU {
			return nil, fmt.Errorf("%q is not a CPU number from 0 to %d or a rising range of them: write a list such as 0-3,8", part, maxCPU)
		}
		for cpu := first; cpu <= last; cpu++ {
			if slices.Contains(cpus, cpu) {
				return nil, fmt.Errorf("CPU %d is listed twice: list each once", cpu)
			}
			cpus = append(cpus, cpu)
		}
	}
	return cpus, nil
}

// separateCores returns n cores of one CPU each, for when the topology is unknown.
func separateCores(n int) []Core {
	cores := make([]Core, n)
	for cpu := range cores {
		cores[cpu] = Core{cpu}
	}
	return cores
}
