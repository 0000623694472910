//go:build linux

package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"runtime"
	"time"
)

const (
	startTimeout = 30 * time.Second
	// settleTime lets a router that has begun to answer find the rest of its workers.
	settleTime = 300 * time.Millisecond
	warmUpTime = 300 * time.Millisecond
)

// trial is one workload through one router, which is started for it.
type trial struct {
	options
	router   router
	fleet    string
	workload workload
	text     *corpus
}

func (t trial) dialect() string {
	if t.fleet == pool {
		return vllm
	}
	return t.fleet
}

// figures are what a trial found.
type figures struct {
	peak, steady phase
	direct       phase // the steady load, sent straight to a worker

	idleMegabytes, peakMegabytes float64
	mostOpen                     int64
	// followed is the share of a conversation's prompts that went where its last did.
	followed    float64
	readersUsed int
}

type phase struct {
	rate      float64
	cpu       time.Duration // for each request
	latencies []time.Duration
}

func (t trial) run(ctx context.Context) (f figures, err error) {
	workers, err := startStandIns(t)
	if err != nil {
		return f, err
	}
	defer workers.close()
	if f, err = t.runRouter(ctx, workers); err != nil || t.workload.rate > 0 {
		return f, err
	}
	f.direct, err = t.runDirect(ctx, f.peak.rate/2)
	return f, err
}

func (t trial) runRouter(ctx context.Context, workers *standIns) (f figures, err error) {
	port, err := freePort()
	if err != nil {
		return f, err
	}
	cmd, err := t.router.command(t, workers, port)
	if err != nil {
		return f, err
	}
	p, err := startProcess(cmd, t.cores)
	if err != nil {
		return f, err
	}
	l := newLoad(t, "127.0.0.1:"+port)
	defer l.close()
	defer func() {
		if log := p.stop(); err != nil {
			err = fmt.Errorf("%w\n%s", err, log)
		}
	}()
	if err := l.awaitAnswer(ctx, p); err != nil {
		return f, err
	}
	if f.idleMegabytes, err = p.peakMegabytes(); err != nil {
		return f, err
	}
	if f.peak, f.steady, err = t.measure(ctx, l, p); err != nil {
		return f, err
	}
	if f.peakMegabytes, err = p.peakMegabytes(); err != nil {
		return f, err
	}
	return f, f.noteWorkers(workers)
}

// awaitAnswer repeats the first request until the router serves it.
func (l *load) awaitAnswer(ctx context.Context, p *process) error {
	for deadline := time.Now().Add(startTimeout); ; l.serial.Store(0) {
		err := l.send(time.Now())
		if err == nil {
			time.Sleep(settleTime)
			return nil
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-p.exited:
			return errors.New("it exited")
		case <-time.After(50 * time.Millisecond):
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("it did not serve within %v: %w", startTimeout, err)
		}
	}
}

func (t trial) measure(ctx context.Context, l *load, p *process) (peak, steady phase, err error) {
	w, rate := t.workload, t.workload.rate
	if rate == 0 {
		if err := t.warmUp(ctx, l); err != nil {
			return peak, steady, err
		}
		if peak, err = timed(l, p, func() error { return l.flatOut(ctx, w.clients, t.duration, w.most) }); err != nil {
			return peak, steady, err
		}
		rate = peak.rate / 2
	}
	steady, err = timed(l, p, func() error { return l.atRate(ctx, rate, t.requestsAt(rate)) })
	return peak, steady, err
}

// warmUp opens the connections, and shows the router each conversation.
func (t trial) warmUp(ctx context.Context, l *load) error {
	if t.workload.most > 0 {
		return l.flatOut(ctx, t.workload.clients, startTimeout, conversations)
	}
	return l.flatOut(ctx, t.workload.clients, warmUpTime, 0)
}

func (t trial) requestsAt(rate float64) int {
	if w := t.workload; w.rate > 0 && w.most > 0 {
		return w.most // all of them are to be open at once
	}
	return min(int(math.Ceil(rate*t.duration.Seconds())), cmp.Or(t.workload.most, math.MaxInt))
}

func timed(l *load, p *process, send func() error) (phase, error) {
	l.take()
	runtime.GC()
	before, beforeErr := p.cpu()
	start := time.Now()
	sendErr := send()
	took := time.Since(start)
	after, afterErr := p.cpu()
	latencies := l.take()
	requests := max(len(latencies), 1)
	return phase{float64(requests) / took.Seconds(), (after - before) / time.Duration(requests), latencies}, cmp.Or(sendErr, beforeErr, afterErr)
}

// runDirect measures what the load and one worker take without a router.
func (t trial) runDirect(ctx context.Context, rate float64) (phase, error) {
	t.fleet = pool
	workers, err := startStandIns(t)
	if err != nil {
		return phase{}, err
	}
	defer workers.close()
	l := newLoad(t, workers.generators[0].Addr().String())
	defer l.close()
	if err := t.warmUp(ctx, l); err != nil {
		return phase{}, err
	}
	l.take()
	runtime.GC()
	err = l.atRate(ctx, rate, (t.requestsAt(rate)+1)/2)
	return phase{latencies: l.take()}, err
}

func (f *figures) noteWorkers(workers *standIns) error {
	f.mostOpen, f.followed = workers.mostOpen.Load(), float64(workers.followed.Load())/float64(max(workers.repeats.Load(), 1))
	for _, w := range workers.readers() {
		if w.used.Load() {
			f.readersUsed++
		}
	}
	if prefills, answers := workers.prefills.Load(), workers.answers.Load(); prefills != answers {
		return fmt.Errorf("the workers read %d prompts for %d answers", prefills, answers)
	}
	return nil
}
