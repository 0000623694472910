package pool

import (
	"fmt"
	"io/fs"
	"math"
	"path"
	"strings"
)

// physicalCores counts hyperthreads of one core once, since they share its multipliers.
func physicalCores(root fs.FS, cpus []int) int {
	cores := map[string]bool{}
	for _, cpu := range cpus {
		siblings := readText(root, fmt.Sprintf("sys/devices/system/cpu/cpu%d/topology/thread_siblings_list", cpu))
		if siblings == "" {
			return len(cpus)
		}
		cores[siblings] = true
	}
	return len(cores)
}

// quotaCPUs is the tightest CPU quota on the process's cgroups and their
// ancestors. It rounds down, because a throttled thread stalls all the others.
func quotaCPUs(root fs.FS) int {
	cpus := math.MaxInt
	for line := range strings.Lines(readText(root, "proc/self/cgroup")) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		if len(fields) < 3 {
			continue
		}
		for group := path.Join("/", fields[2]); ; group = path.Dir(group) {
			dir := path.Join("sys/fs/cgroup", fields[1], group)
			version2 := readText(root, dir+"/cpu.max")
			version1 := readText(root, dir+"/cpu.cfs_quota_us") + " " + readText(root, dir+"/cpu.cfs_period_us")
			var quota, period int
			if _, err := fmt.Sscan(version2+version1, &quota, &period); err == nil && quota > 0 && period > 0 {
				cpus = min(cpus, max(1, quota/period))
			}
			if group == "/" {
				break
			}
		}
	}
	return cpus
}

// readText is empty if the file cannot be read.
func readText(root fs.FS, name string) string {
	text, _ := fs.ReadFile(root, name)
	return string(text)
}
