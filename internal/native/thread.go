package native

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"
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

// A Thread makes all the calls into one library from one system thread, and
// polls the operations that they began.
type Thread struct {
	calls    chan func()
	stop     chan struct{}
	stopOnce sync.Once
	stopped  chan struct{}

	pending []*pending
}

// An Operation is work that a library does in the background. Its functions run on the thread.
type Operation struct {
	// Test reports whether the library is done with it, and how it went. It is
	// not called again after that.
	Test func() (done bool, err error)
	// Cancel, if set, asks the library to give up. Test goes on being called,
	// since the library may use the operation's memory until it says otherwise.
	Cancel func()
}

type pending struct {
	Operation
	ctx       context.Context
	result    chan<- error
	abandoned bool
}

// NewThread starts a thread. It calls progress, if not nil, before each round of
// tests, and learns from it whether the library moved anything.
func NewThread(progress func() bool) *Thread {
	t := &Thread{calls: make(chan func()), stop: make(chan struct{}), stopped: make(chan struct{})}
	go t.run(progress)
	return t
}

// Do runs f on the thread. If ctx ends first, f may still be running, or never run.
func (t *Thread) Do(ctx context.Context, f func() error) error {
	result := make(chan error, 1)
	return t.submit(ctx, func() { result <- f() }, result)
}

// Await runs begin on the thread, and waits for the operation that it returns.
// If ctx ends first the operation is abandoned: cancelled, and tested until it ends.
func (t *Thread) Await(ctx context.Context, begin func() (Operation, error)) error {
	result := make(chan error, 1)
	return t.submit(ctx, func() {
		if op, err := begin(); err != nil || op.Test == nil {
			result <- err
		} else {
			t.pending = append(t.pending, &pending{Operation: op, ctx: ctx, result: result})
		}
	}, result)
}

func (t *Thread) submit(ctx context.Context, call func(), result <-chan error) error {
	for calls := t.calls; ; {
		select {
		case calls <- call:
			calls = nil
		case err := <-result:
			return err
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-t.stopped:
			return ErrStopped
		}
	}
}

// Stop ends the thread once its current call returns.
func (t *Thread) Stop() {
	t.stopOnce.Do(func() { close(t.stop) })
	<-t.stopped
}

func (t *Thread) run(progress func() bool) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	defer close(t.stopped)
	timer := time.NewTimer(0)
	defer timer.Stop()
	for lastMoved := time.Now(); ; {
		moved := progress != nil && progress()
		ended, awaited := t.test()
		if moved || ended {
			lastMoved = time.Now()
		}
		pause := min(time.Since(lastMoved)/pauseDivisor, longestRest)
		if awaited {
			pause = min(pause, longestWait)
		} else if !moved {
			pause = max(pause, timerGrain)
		}
		wake := timer.C
		if pause < timerGrain {
			nap(pause)
			wake = now
		} else {
			timer.Reset(pause)
		}
		select {
		case call := <-t.calls:
			call()
			lastMoved = time.Now()
		case <-wake:
		case <-t.stop:
			return
		}
	}
}

// now is a timer's channel that has always fired.
var now = func() <-chan time.Time {
	fired := make(chan time.Time)
	close(fired)
	return fired
}()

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
		if !p.abandoned && p.ctx.Err() != nil {
			p.abandoned = true
			if p.Cancel != nil {
				p.Cancel()
			}
		}
		awaited = awaited || !p.abandoned
		return false
	})
	return ended, awaited
}
