package admission

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestTheQueueGoesByPriorityAndIsBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := New(3, time.Minute)
		g.SetLimits(Limits{Active: 1})
		first, _ := g.Enter(t.Context(), 0, 0)
		outcomes := make(chan string, 10)
		for i, priority := range []float64{0.5, 0.1, 0.5, 0.1, 0.9} {
			go func() {
				p, err := g.Enter(t.Context(), priority, 0)
				if outcomes <- fmt.Sprint(i, err); err == nil {
					p.End()
				}
			}()
			synctest.Wait()
		}
		first.End()
		for _, want := range []string{fmt.Sprint(3, error(QueueFull)), fmt.Sprint(1, error(Displaced)), "4 <nil>", "0 <nil>", "2 <nil>"} {
			if got := <-outcomes; got != want {
				t.Errorf("got %q, want %q", got, want)
			}
		}
	})
}

func TestAWaitEndsAndLeavesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := New(0, time.Minute)
		g.SetLimits(Limits{Starting: 1})
		first, _ := g.Enter(t.Context(), 0, 0)
		hasty, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, left := g.Enter(hasty, 0, 10)
		_, late := g.Enter(t.Context(), 0, 10)
		_, huge := g.Enter(t.Context(), 0, maxQueuedBytes+1)
		if !errors.Is(left, context.DeadlineExceeded) || !errors.Is(late, Waited) || !errors.Is(huge, QueueFull) {
			t.Errorf("got %v, %v and %v", left, late, huge)
		}
		first.Started()
		if _, err := g.Enter(t.Context(), 0, 0); err != nil || g.Load() != (Load{Limits{Starting: 1}, 2, 0}) || g.queuedBytes != 0 {
			t.Errorf("after the first token: %v, %+v", err, g.Load())
		}
	})
}

// simulatedServer takes one request at a time behind a gate with default bounds.
type simulatedServer struct {
	gate    *Gate
	each    time.Duration
	turn    chan struct{}
	refused atomic.Int32
	clients sync.WaitGroup

	mu        sync.Mutex
	latencies []time.Duration
}

func newSimulatedServer(each time.Duration) *simulatedServer {
	s := &simulatedServer{gate: New(0, 1000*time.Hour), each: each, turn: make(chan struct{}, 1)}
	s.gate.SetLimits(Limits{Starting: 8})
	return s
}

func (s *simulatedServer) ask() {
	began := time.Now()
	p, err := s.gate.Enter(context.Background(), 0, 100)
	if err != nil {
		s.refused.Add(1)
		return
	}
	defer p.End()
	s.turn <- struct{}{}
	time.Sleep(s.each)
	<-s.turn
	s.mu.Lock()
	defer s.mu.Unlock()
	s.latencies = append(s.latencies, time.Since(began))
}

func TestLastingOverloadShortensTheQueueAndABurstDoesNot(t *testing.T) {
	for _, each := range []time.Duration{10 * time.Millisecond, 2 * time.Second} {
		synctest.Test(t, func(t *testing.T) {
			const capacity = 1000
			s := newSimulatedServer(each)
			for range 5 * capacity {
				s.clients.Go(s.ask)
				time.Sleep(each / 5)
			}
			s.clients.Wait()
			if served, worst := len(s.latencies), slices.Max(s.latencies[capacity/2:]); served < capacity || worst > 13*each {
				t.Errorf("at %v each, %d were served, and the later ones within %v", each, served, worst)
			}

			time.Sleep(calmTime)
			s.refused.Store(0)
			for range 300 {
				s.clients.Go(func() { s.ask(); s.ask(); s.ask() })
			}
			if s.clients.Wait(); s.refused.Load() > 0 {
				t.Errorf("at %v each, %d requests of clients that wait for their answers were refused", each, s.refused.Load())
			}
		})
	}
}

func TestTheBacklogOfAnOverloadDoesNotOutliveItsStart(t *testing.T) {
	const each, lasting = 10 * time.Millisecond, 20 * time.Second
	// The workers may be held up just as it begins, as by another process.
	for _, heldUp := range []time.Duration{0, 3 * time.Second, 10 * time.Second} {
		synctest.Test(t, func(t *testing.T) {
			s := newSimulatedServer(each)
			s.turn <- struct{}{}
			time.AfterFunc(heldUp, func() { <-s.turn })
			for began := time.Now(); time.Since(began) < heldUp+lasting; time.Sleep(each / 5) {
				s.clients.Go(s.ask)
			}
			s.clients.Wait()
			timely := slices.DeleteFunc(s.latencies, func(d time.Duration) bool { return d > time.Second })
			if capacity := int(lasting / each); len(timely) < capacity*9/10 {
				t.Errorf("after a hold-up of %v, %d of a possible %d were served within a second", heldUp, len(timely), capacity)
			}
		})
	}
}
