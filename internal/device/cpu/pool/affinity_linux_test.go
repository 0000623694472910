package pool

import (
	"strings"
	"testing"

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
