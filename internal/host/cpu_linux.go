package host

import (
	"fmt"
	"io/fs"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// CanPin reports whether this system lets a thread be pinned to a CPU.
const CanPin = true

func usableCores() []Core {
	// By process id, not 0: the calling thread may itself be pinned.
	var mask unix.CPUSet
	if err := unix.SchedGetaffinity(os.Getpid(), &mask); err != nil {
		return separateCores(runtime.NumCPU())
	}
	var cpus []int
	for cpu := 0; len(cpus) < mask.Count(); cpu++ {
		if mask.IsSet(cpu) {
			cpus = append(cpus, cpu)
		}
	}
	return groupSiblings(os.DirFS("/"), cpus)
}

// groupSiblings sorts ascending cpus into physical cores. A CPU whose topology
// is hidden counts as a core of its own.
func groupSiblings(root fs.FS, cpus []int) []Core {
	var cores []Core
	for _, cpu := range cpus {
		siblings, _ := ParseCPUList(readText(root, fmt.Sprintf("sys/devices/system/cpu/cpu%d/topology/thread_siblings_list", cpu)))
		i := slices.IndexFunc(cores, func(c Core) bool { return slices.Contains(siblings, c[0]) })
		if i < 0 {
			cores = append(cores, Core{cpu})
		} else {
			cores[i] = append(cores[i], cpu)
		}
	}
	return cores
}

func cpuQuota() (cpus float64, limited bool) {
	return cgroupCPUQuota(os.DirFS("/"))
}

// cgroupCPUQuota returns the tightest quota of the process's cgroups, in CPUs.
func cgroupCPUQuota(root fs.FS) (cpus float64, limited bool) {
	for _, dir := range cgroupDirs(root, "cpu") {
		quotaText, periodText, isV2 := strings.Cut(readText(root, dir+"/cpu.max"), " ")
		if !isV2 {
			quotaText, periodText = readText(root, dir+"/cpu.cfs_quota_us"), readText(root, dir+"/cpu.cfs_period_us")
		}
		// No limit is "max" in version 2 and -1 in version 1.
		quota, _ := strconv.ParseFloat(quotaText, 64)
		period, _ := strconv.ParseFloat(periodText, 64)
		if quota > 0 && period > 0 && (!limited || quota/period < cpus) {
			cpus, limited = quota/period, true
		}
	}
	return cpus, limited
}
