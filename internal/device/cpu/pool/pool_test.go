package pool

import (
	"runtime"
	"sync"
	"sync/atomic"
	"testing"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type jobFunc func(thread, task int)

func (f jobFunc) Do(thread, task int) { f(thread, task) }

func newPool(tb testing.TB, threads int, cores []int) *Pool {
	tb.Helper()
	p, err := New(threads, cores)
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(p.Close)
	return p
}

// onEveryThread holds each task until all have started.
func onEveryThread(p *Pool, visit func(thread int)) {
	var started sync.WaitGroup
	started.Add(p.Threads())
	p.Run(jobFunc(func(thread, _ int) {
		started.Done()
		started.Wait()
		visit(thread)
	}), p.Threads())
}

// The counters are plain, so the race detector checks the hand-offs too.
func TestEveryTaskRunsOnce(t *testing.T) {
	for threads := 1; threads <= 5; threads++ {
		p := newPool(t, threads, nil)
		for round := range 2000 {
			runs, byThread := make([]int, round%23), make([]int, threads)
			p.Run(jobFunc(func(thread, task int) { runs[task]++; byThread[thread]++ }), len(runs))
			for task, count := range runs {
				if count != 1 {
					t.Fatalf("%d threads: task %d of %d ran %d times", threads, task, len(runs), count)
				}
			}
		}
		if got := runtime.GOMAXPROCS(0); got < threads+2 {
			t.Errorf("GOMAXPROCS is %d for %d threads", got, threads)
		}
	}
}

func TestIdleThreadsParkAndWake(t *testing.T) {
	p := newPool(t, 2, nil)
	untilParked := func(thread int) {
		for !p.threads[thread].parked.Load() {
			runtime.Gosched()
		}
	}
	for range 5 {
		untilParked(1)
		finished := false
		onEveryThread(p, func(thread int) {
			if thread == 1 {
				untilParked(0)
				finished = true
			}
		})
		if !finished {
			t.Fatal("Run returned before its last task")
		}
	}
}

func TestTheCallerDoesTheTasksOfAbsentHelpers(t *testing.T) {
	p, done := &Pool{threads: make([]thread, 3)}, 0
	p.Run(jobFunc(func(int, int) { done++ }), 10)
	if done != 10 {
		t.Errorf("%d of 10 tasks ran", done)
	}
}

func BenchmarkForkJoin(b *testing.B) {
	p := newPool(b, 2, nil)
	// Each task waits for the other, so every round pays for a real hand-off.
	var arrivals atomic.Int64
	job := jobFunc(func(int, int) {
		if arrivals.Add(1)%2 == 1 {
			for arrivals.Load()%2 == 1 {
				pause()
			}
		}
	})
	for b.Loop() {
		p.Run(job, 2)
	}
}
