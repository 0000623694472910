package pool

import (
	"math"
	"strings"
	"testing"
	"testing/fstest"

	"golang.org/x/sys/unix"
)

func maskOf(t *testing.T, threadID int) (mask unix.CPUSet) {
	if err := unix.SchedGetaffinity(threadID, &mask); err != nil {
		t.Error(err)
	}
	return mask
}

func TestPinningFollowsTheCallerAndEndsWithThePool(t *testing.T) {
	allowed := allowedCPUs()
	cores := []int{allowed[len(allowed)-1], allowed[0]}
	p := newPool(t, 2, cores)
	run := func() {
		p.PinCaller()
		onEveryThread(p, func(thread int) {
			if mask := maskOf(t, 0); mask.Count() != 1 || !mask.IsSet(cores[thread]) {
				t.Errorf("thread %d is not pinned to core %d", thread, cores[thread])
			}
		})
	}
	run()
	first, second := unix.Gettid(), make(chan struct{})
	go func() {
		defer close(second)
		run()
	}()
	<-second
	if maskOf(t, first) != startMask {
		t.Error("the earlier caller is still pinned")
	}
	run()
	p.Close()
	if maskOf(t, 0) != startMask {
		t.Error("the caller is still pinned after Close")
	}
}

func TestUnavailableCoresAreRefused(t *testing.T) {
	for _, core := range []int{-1, 1 << 20} {
		if _, err := New(1, []int{core}); err == nil || !strings.Contains(err.Error(), "choose from") {
			t.Errorf("core %d gave %v", core, err)
		}
	}
}

func files(pairs ...string) fstest.MapFS {
	root := fstest.MapFS{}
	for i := 0; i < len(pairs); i += 2 {
		root[pairs[i]] = &fstest.MapFile{Data: []byte(pairs[i+1] + "\n")}
	}
	return root
}

func TestQuota(t *testing.T) {
	const self, dir = "proc/self/cgroup", "sys/fs/cgroup/"
	for want, root := range map[int]fstest.MapFS{
		math.MaxInt: files(self, "0::/", dir+"cpu.max", "max 100000"),
		1:           files(self, "0::/", dir+"cpu.max", "20000 100000"),
		2:           files(self, "0::/a/b", dir+"a/b/cpu.max", "800000 100000", dir+"a/cpu.max", "250000 100000"),
		3: files(self, "5:memory:/x\n4:cpu,cpuacct:/docker/x",
			dir+"cpu,cpuacct/cpu.cfs_quota_us", "300000", dir+"cpu,cpuacct/cpu.cfs_period_us", "100000"),
	} {
		if got := quotaCPUs(root); got != want {
			t.Errorf("got %d CPUs, want %d", got, want)
		}
	}
}

func TestHyperthreadsCountOnce(t *testing.T) {
	list := func(cpu string) string { return "sys/devices/system/cpu/cpu" + cpu + "/topology/thread_siblings_list" }
	root := files(list("0"), "0,2", list("1"), "1,3", list("2"), "0,2")
	if got := physicalCores(root, []int{0, 1, 2}); got != 2 {
		t.Errorf("got %d cores, want 2", got)
	}
	if got := physicalCores(files(), []int{0, 1, 2}); got != 3 {
		t.Errorf("without a topology, got %d cores, want 3", got)
	}
}
