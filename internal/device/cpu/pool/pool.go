// Package pool runs the tasks of one job at a time on a fixed set of threads,
// with a hand-off cheap enough for jobs of a few microseconds. How work is cut
// into tasks is left to its caller.
package pool

import (
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
)

// Job is work cut into numbered tasks.
type Job interface {
	// Do runs one task. No two calls with the same thread overlap.
	Do(thread, task int)
}

// Pool is the calling goroutine, which is thread 0, and its helpers.
//
// Each thread starts on its own run of consecutive tasks, so it can prefetch for
// the next one, and then takes what is left of the others' runs. The caller
// therefore never waits for a helper that has not started.
type Pool struct {
	threads []thread
	cores   []int
	caller  pinnedCaller
	helpers sync.WaitGroup
	closed  atomic.Bool
	ahead   atomic.Pointer[Ahead]

	_       linePadding
	job     Job          // may be read only while holding a task
	pending atomic.Int64 // tasks not reported as done
	_       linePadding
}

// linePadding keeps what different threads write on different cache lines.
type linePadding [128]byte

type thread struct {
	run atomic.Uint64 // unclaimed tasks: the first, then (in the high half) the end
	waiter
	_ linePadding
	reader
	_ linePadding
}

// New starts threads-1 helpers. If cores is not empty, threads are pinned to
// them in turn.
func New(threads int, cores []int) (*Pool, error) {
	if err := checkCores(cores); err != nil {
		return nil, err
	}
	// Spinning threads hold their Ps, and the network must not wait for one.
	if runtime.GOMAXPROCS(0) < threads+2 {
		runtime.GOMAXPROCS(threads + 2)
	}
	p := &Pool{threads: make([]thread, threads), cores: cores}
	for i := range p.threads {
		p.threads[i].wakeUp = make(chan struct{}, 1)
	}
	for i := 1; i < threads; i++ {
		started := make(chan error)
		p.helpers.Go(func() { p.help(i, started) })
		if err := <-started; err != nil {
			p.Close()
			return nil, fmt.Errorf("pin thread %d: %w", i, err)
		}
	}
	return p, nil
}

// Threads counts the caller and the helpers.
func (p *Pool) Threads() int { return len(p.threads) }

// Run does tasks [0, tasks) of job, and returns when all are done.
func (p *Pool) Run(job Job, tasks int) {
	threads := min(len(p.threads), tasks)
	if threads <= 1 {
		for task := range tasks {
			job.Do(0, task)
		}
		return
	}
	p.job = job
	p.pending.Store(int64(tasks))
	for i := threads - 1; i >= 0; i-- {
		first, end := (i*tasks+threads-1)/threads, ((i+1)*tasks+threads-1)/threads
		p.threads[i].run.Store(uint64(end)<<32 | uint64(first))
		p.threads[i].wake()
	}
	p.work(0)
	p.threads[0].await(callerPatience, func() bool { return p.pending.Load() == 0 })
}

// PinCaller makes the calling goroutine's thread the pinned thread 0, if the
// pool has cores. The goroutine stays locked to that thread, so the runtime
// never gives it other work; an earlier caller's thread is set free.
func (p *Pool) PinCaller() {
	if len(p.cores) > 0 {
		p.caller.pin(p.cores[0])
	}
}

// Close stops the helpers and unpins the caller.
func (p *Pool) Close() {
	p.closed.Store(true)
	for i := range p.threads {
		p.threads[i].wake()
	}
	p.helpers.Wait()
	p.caller.release()
}

func (p *Pool) help(id int, started chan<- error) {
	var err error
	if len(p.cores) > 0 {
		runtime.LockOSThread() // never unlocked, so the pinned thread ends with us
		err = pinThread(p.cores[id%len(p.cores)])
	}
	started <- err
	self := &p.threads[id]
	for !p.closed.Load() {
		self.await(0, func() bool {
			p.readAhead(id)
			return self.hasTasks() || p.closed.Load()
		})
		p.work(id)
	}
}

func (p *Pool) work(id int) {
	done := 0
	for i := range p.threads {
		owner := &p.threads[(id+i)%len(p.threads)]
		for task, ok := owner.claim(i == 0); ok; task, ok = owner.claim(i == 0) {
			p.job.Do(id, task)
			done++
		}
	}
	if done > 0 && p.pending.Add(int64(-done)) == 0 {
		p.threads[0].wake()
	}
}

func (t *thread) hasTasks() bool {
	run := t.run.Load()
	return uint32(run) < uint32(run>>32)
}

// claim gives the owner the first task of its run, and anyone else the last.
func (t *thread) claim(owner bool) (task int, ok bool) {
	for {
		run := t.run.Load()
		first, end := uint32(run), uint32(run>>32)
		switch {
		case first >= end:
			return 0, false
		case owner && t.run.CompareAndSwap(run, run+1):
			return int(first), true
		case !owner && t.run.CompareAndSwap(run, run-1<<32):
			return int(end - 1), true
		}
	}
}
