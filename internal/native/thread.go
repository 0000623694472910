package native

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"baton/internal/idle"
)

// A thread that sees nothing move pauses for an eighth of the time since
// something did, so a wait grows by little and an idle thread costs next to nothing.
const (
	pauseDivisor = 8
	// longestWait bounds the pause while a caller waits, and longestRest when none does.
	longestWait = 2 * time.Millisecond
	longestRest = 200 * time.Millisecond
	// Go's timers round shorter pauses up to a millisecond.
	timerGrain = time.Millisecond
)

// ErrStopped is the result of what a stopped [Thread] did not finish.
var ErrStopped = errors.New("the library is shut down")

// A Thread makes all the calls into one library, in order, from one system
// thread, and polls the operations that they began. No caller waits for it
// longer than its context allows, even if the library blocks.
type Thread struct {
	mu      sync.Mutex
	calls   []func()
	wake    chan struct{}
	stopped chan struct{}

	// Only the thread uses these.
	pending  []*pending
	stopping bool
}

type pending struct {
	Operation
	unwanted  <-chan struct{}
	result    chan<- error
	abandoned bool
}

// NewThread starts a thread. It calls progress, if not nil, before each round of
// tests, and learns from it whether the library moved anything.
func NewThread(progress func() bool) *Thread {
	t := &Thread{wake: make(chan struct{}, 1), stopped: make(chan struct{})}
	go t.run(progress)
	return t
}

// Do runs f on the thread. If ctx ends first, f may still be running, or never run.
func (t *Thread) Do(ctx context.Context, f func() error) error {
	return t.Await(ctx, func() Operation { return Ended(f()) })
}

// Await runs begin on the thread, and waits for the operation that it returns.
// If ctx ends first the operation is abandoned: cancelled, and tested until it ends.
func (t *Thread) Await(ctx context.Context, begin func() Operation) error {
	result := make(chan error, 1)
	t.enqueue(func() {
		if ctx.Err() == nil {
			t.pending = append(t.pending, &pending{Operation: begin(), unwanted: ctx.Done(), result: result})
		}
	})
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-t.stopped:
		return ErrStopped
	}
}

// Start runs begin on the thread, and sees its operation through with nobody waiting.
func (t *Thread) Start(begin func() Operation) {
	t.enqueue(func() {
		t.pending = append(t.pending, &pending{Operation: begin(), result: make(chan error, 1), abandoned: true})
	})
}

// Stop runs last on the thread, after which nothing does.
func (t *Thread) Stop(ctx context.Context, last func()) error {
	t.enqueue(func() {
		t.test()
		last()
		t.stopping = true
	})
	select {
	case <-t.stopped:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (t *Thread) enqueue(call func()) {
	t.mu.Lock()
	t.calls = append(t.calls, call)
	t.mu.Unlock()
	idle.Wake(t.wake)
}

func (t *Thread) run(progress func() bool) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	defer close(t.stopped)
	timer := time.NewTimer(0)
	defer timer.Stop()
	for lastMoved := time.Now(); ; {
		called := t.runCalls()
		if t.stopping {
			return
		}
		moved := progress != nil && progress()
		ended, awaited := t.test()
		if called || moved || ended {
			lastMoved = time.Now()
		}
		switch pause := time.Since(lastMoved) / pauseDivisor; {
		case moved:
		case !awaited:
			t.rest(timer, min(max(pause, timerGrain), longestRest))
		case pause < timerGrain:
			nap(pause)
		default:
			t.rest(timer, min(pause, longestWait))
		}
	}
}

func (t *Thread) runCalls() bool {
	t.mu.Lock()
	calls := t.calls
	t.calls = nil
	t.mu.Unlock()
	for _, call := range calls {
		if !t.stopping {
			call()
		}
	}
	return len(calls) > 0
}

func (t *Thread) rest(timer *time.Timer, pause time.Duration) {
	timer.Reset(pause)
	select {
	case <-t.wake:
	case <-timer.C:
	}
}

func nap(pause time.Duration) {
	if pause >= time.Microsecond {
		timeout := unix.NsecToTimeval(pause.Nanoseconds())
		_, _ = unix.Select(0, nil, nil, nil, &timeout) // an interrupted nap is only shorter
	}
}

// test reports whether an operation ended, and whether a caller waits for one of the rest.
func (t *Thread) test() (ended, awaited bool) {
	t.pending = slices.DeleteFunc(t.pending, func(p *pending) bool {
		if done, err := p.Test(); done {
			p.result <- err
			ended = true
			return true
		}
		select {
		case <-p.unwanted:
			p.abandoned, p.unwanted = true, nil
			p.cancel()
		default:
		}
		awaited = awaited || !p.abandoned
		return false
	})
	return ended, awaited
}
