package host

import (
	"errors"
	"io/fs"
	"os"
	"strconv"
)

// FreeMemory returns the bytes that this process could still take without
// swapping or passing a cgroup limit. Cached files count as free.
func FreeMemory() (int64, error) {
	return freeMemory(os.DirFS("/"))
}

// memoryFiles names what each cgroup version calls the limit, the usage, and
// the two parts of the usage that the kernel can drop.
var memoryFiles = []struct{ limit, usage, activeFiles, inactiveFiles string }{
	{"memory.max", "memory.current", "active_file", "inactive_file"},
	{"memory.limit_in_bytes", "memory.usage_in_bytes", "total_active_file", "total_inactive_file"},
}

func freeMemory(root fs.FS) (int64, error) {
	kib, ok := statValue(readText(root, "proc/meminfo"), "MemAvailable:")
	if !ok {
		return 0, errors.New("cannot tell how much memory is free: /proc/meminfo has no MemAvailable line; mount /proc")
	}
	free := kib << 10
	for _, dir := range cgroupDirs(root, "memory") {
		for _, names := range memoryFiles {
			limit, err := strconv.ParseInt(readText(root, dir+"/"+names.limit), 10, 64)
			if err != nil {
				continue // absent, or "max"
			}
			usage, _ := strconv.ParseInt(readText(root, dir+"/"+names.usage), 10, 64)
			stat := readText(root, dir+"/memory.stat")
			active, _ := statValue(stat, names.activeFiles)
			inactive, _ := statValue(stat, names.inactiveFiles)
			free = min(free, limit-max(0, usage-active-inactive))
		}
	}
	return max(0, free), nil
}
