package host

import (
	"fmt"
	"reflect"
	"testing"
	"testing/fstest"
)

// simulatedRoot stands in for the kernel's files. The machine has 1,024,000 bytes available.
func simulatedRoot(files map[string]string) fstest.MapFS {
	root := fstest.MapFS{"proc/meminfo": {Data: []byte("MemTotal: 4000 kB\nMemAvailable:    1000 kB\n")}}
	for name, text := range files {
		root[name] = &fstest.MapFile{Data: []byte(text + "\n")}
	}
	return root
}

func TestFreeMemory(t *testing.T) {
	for name, c := range map[string]struct {
		files map[string]string
		want  int64
	}{
		"no cgroup": {nil, 1024000},
		"version 2, no limit": {map[string]string{
			"proc/self/cgroup": "0::/a", "sys/fs/cgroup/a/memory.max": "max",
		}, 1024000},
		"version 2, the parent is tighter and cached files are free": {map[string]string{
			"proc/self/cgroup":             "0::/a/b",
			"sys/fs/cgroup/a/b/memory.max": "9000", "sys/fs/cgroup/a/b/memory.current": "100",
			"sys/fs/cgroup/a/memory.max": "5000", "sys/fs/cgroup/a/memory.current": "3000",
			"sys/fs/cgroup/a/memory.stat": "anon 2000\ninactive_file 600\nactive_file 400",
		}, 3000},
		"version 1, in a container that sees its cgroup as the root": {map[string]string{
			"proc/self/cgroup":                           "3:cpu,cpuacct:/docker/x\n4:memory:/docker/x\n0::/",
			"sys/fs/cgroup/memory/memory.limit_in_bytes": "5000", "sys/fs/cgroup/memory/memory.usage_in_bytes": "1000",
			"sys/fs/cgroup/memory/memory.stat": "inactive_file 1\ntotal_inactive_file 500",
		}, 4500},
		"version 1, no limit": {map[string]string{
			"proc/self/cgroup": "4:memory:/", "sys/fs/cgroup/memory/memory.limit_in_bytes": "9223372036854771712",
		}, 1024000},
		"over the limit": {map[string]string{
			"proc/self/cgroup": "0::/", "sys/fs/cgroup/memory.max": "10", "sys/fs/cgroup/memory.current": "20",
		}, 0},
	} {
		if got, err := freeMemory(simulatedRoot(c.files)); got != c.want || err != nil {
			t.Errorf("%s: got %d, %v; want %d", name, got, err, c.want)
		}
	}
	if _, err := freeMemory(fstest.MapFS{}); err == nil {
		t.Error("no error without /proc")
	}
}

func TestCPUQuota(t *testing.T) {
	for want, files := range map[float64]map[string]string{
		0:   {"proc/self/cgroup": "0::/", "sys/fs/cgroup/cpu.max": "max 100000"},
		1.5: {"proc/self/cgroup": "0::/a/b", "sys/fs/cgroup/a/b/cpu.max": "400000 100000", "sys/fs/cgroup/a/cpu.max": "150000 100000"},
		2: {
			"proc/self/cgroup":                     "3:cpu,cpuacct:/a",
			"sys/fs/cgroup/cpu/a/cpu.cfs_quota_us": "100000", "sys/fs/cgroup/cpu/a/cpu.cfs_period_us": "50000",
			"sys/fs/cgroup/cpu/cpu.cfs_quota_us": "-1", "sys/fs/cgroup/cpu/cpu.cfs_period_us": "100000",
		},
	} {
		if got, limited := cgroupCPUQuota(simulatedRoot(files)); got != want || limited != (want > 0) {
			t.Errorf("got %v, %v; want %v", got, limited, want)
		}
	}
}

func TestSiblingsStayTogetherWithinTheMask(t *testing.T) {
	files := map[string]string{}
	for cpu := range 8 {
		files[fmt.Sprintf("sys/devices/system/cpu/cpu%d/topology/thread_siblings_list", cpu)] = fmt.Sprintf("%d,%d", cpu%4, cpu%4+4)
	}
	got := groupSiblings(simulatedRoot(files), []int{0, 1, 4, 5, 6, 9})
	if want := []Core{{0, 4}, {1, 5}, {6}, {9}}; !reflect.DeepEqual(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
