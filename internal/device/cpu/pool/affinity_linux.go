package pool

import (
	"fmt"
	"runtime"
	"slices"

	"golang.org/x/sys/unix"
)

// startMask is read before any thread is pinned.
var startMask = func() (mask unix.CPUSet) {
	if unix.SchedGetaffinity(0, &mask) != nil {
		for cpu := range runtime.NumCPU() {
			mask.Set(cpu)
		}
	}
	return mask
}()

func allowedCPUs() []int {
	var cpus []int
	for cpu := 0; len(cpus) < startMask.Count(); cpu++ {
		if startMask.IsSet(cpu) {
			cpus = append(cpus, cpu)
		}
	}
	return cpus
}

func checkCores(cores []int) error {
	allowed := allowedCPUs()
	for _, core := range cores {
		if !slices.Contains(allowed, core) {
			return fmt.Errorf("core %d is not available to this process: choose from %v", core, allowed)
		}
	}
	return nil
}

func pinThread(core int) error {
	var mask unix.CPUSet
	mask.Set(core)
	return unix.SchedSetaffinity(0, &mask)
}

type pinnedCaller struct{ threadID int }

func (c *pinnedCaller) pin(core int) {
	runtime.LockOSThread()
	id := unix.Gettid()
	if id == c.threadID {
		runtime.UnlockOSThread() // locks nest, and the first call's remains
		return
	}
	c.release()
	c.threadID = id
	// New checked the core. If it has been taken away since, running unpinned is right.
	_ = pinThread(core)
}

func (c *pinnedCaller) release() {
	// The thread ends with its goroutine, and another process may then get its id.
	if c.threadID != 0 && unix.Tgkill(unix.Getpid(), c.threadID, 0) == nil {
		_ = unix.SchedSetaffinity(c.threadID, &startMask) // fails if it has just ended
	}
	c.threadID = 0
}

func yieldCore() { unix.RawSyscallNoError(unix.SYS_SCHED_YIELD, 0, 0, 0) }
