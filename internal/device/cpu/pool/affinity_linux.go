package pool

import (
	"fmt"
	"runtime"
	"slices"
	"time"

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
	reschedule(0, unix.SCHED_NORMAL, unix.SCHED_BATCH, computeSlice)
	return unix.SchedSetaffinity(0, &mask)
}

// computeSlice is several times the system's default.
const computeSlice = 20 * time.Millisecond

// reschedule changes a thread's policy, unless the operator chose another. A thread that relays a
// token on a compute thread's core then need not wait for it: a batch thread preempts nobody, and
// since Linux 6.12 a shorter slice preempts a longer one. Its share of the core stays the same.
func reschedule(threadID int, from, to uint32, slice time.Duration) {
	if attr, err := unix.SchedGetAttr(threadID, 0); err == nil && attr.Policy == from {
		attr.Policy, attr.Runtime = to, uint64(slice)
		_ = unix.SchedSetAttr(threadID, attr, 0) // it is only a hint
	}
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
		reschedule(c.threadID, unix.SCHED_BATCH, unix.SCHED_NORMAL, 0)
	}
	c.threadID = 0
}

func yieldCore() { unix.RawSyscallNoError(unix.SYS_SCHED_YIELD, 0, 0, 0) }
