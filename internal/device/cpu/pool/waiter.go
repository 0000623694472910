package pool

import (
	"sync/atomic"
	"time"
)

const (
	// spinsPerYield makes a few microseconds. After each such round the core is
	// offered to other threads, so that spinning costs little on a shared core.
	spinsPerYield = 128
	// parkAfter outlasts the gaps within a step and between steps.
	parkAfter = 500 * time.Microsecond
)

// waiter lets one goroutine wait for a condition that others make true.
type waiter struct {
	parked atomic.Bool
	wakeUp chan struct{}
}

// await spins, and then sleeps, until ready is true.
// After every sleep it spins anew: a helper that woke too late for one job
// should be awake for the next.
func (w *waiter) await(ready func() bool) {
	for !spin(ready) {
		for start := time.Now(); time.Since(start) < parkAfter; {
			yieldCore()
			if spin(ready) {
				return
			}
		}
		w.park(ready)
	}
}

func spin(ready func() bool) bool {
	for range spinsPerYield {
		if ready() {
			return true
		}
		pause()
	}
	return false
}

func (w *waiter) park(ready func() bool) {
	w.parked.Store(true)
	if ready() && w.parked.CompareAndSwap(true, false) {
		return
	}
	<-w.wakeUp
}

// wake must follow every change that makes the condition true.
func (w *waiter) wake() {
	if w.parked.Load() && w.parked.CompareAndSwap(true, false) {
		w.wakeUp <- struct{}{}
	}
}
