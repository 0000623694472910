package pool

import (
	"sync/atomic"
	"time"
)

const (
	// spinsPerRound makes a few microseconds. Between rounds a waiter may offer its
	// core to other threads, so that spinning costs little on a shared core.
	spinsPerRound = 128
	// callerPatience is how long the caller keeps its core while it waits. It
	// outlasts a short task: on a busy machine, a core given up is gone for
	// milliseconds, and the next job cannot start without the caller.
	callerPatience = 50 * time.Microsecond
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
func (w *waiter) await(patience time.Duration, ready func() bool) {
	for !Spin(patience, parkAfter, ready) {
		w.park(ready)
	}
}

// Spin says whether ready came true within limit. After patience it offers its core to other threads.
func Spin(patience, limit time.Duration, ready func() bool) bool {
	if spin(ready) {
		return true
	}
	for start, waited := time.Now(), time.Duration(0); waited < limit; waited = time.Since(start) {
		if waited >= patience {
			yieldCore()
		}
		if spin(ready) {
			return true
		}
	}
	return false
}

func spin(ready func() bool) bool {
	for range spinsPerRound {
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
