package native

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"testing"
)

func startThread(t *testing.T) *Thread {
	thread := NewThread(nil)
	t.Cleanup(func() {
		if err := thread.Stop(context.Background(), func() {}); err != nil {
			t.Error(err)
		}
	})
	return thread
}

func TestACallerOutlivesALibraryThatBlocks(t *testing.T) {
	thread, unblock := startThread(t), make(chan struct{})
	ctx, cancel := context.WithCancel(t.Context())
	err := thread.Do(ctx, func() error {
		cancel()
		<-unblock
		return nil
	})
	queued := thread.Do(ctx, func() error { panic("a call that nobody wants was made") })
	close(unblock)
	if !errors.Is(err, context.Canceled) || !errors.Is(queued, context.Canceled) {
		t.Errorf("got %v and %v", err, queued)
	}
}

func TestAnAbandonedOperationKeepsItsRegionUntilItEnds(t *testing.T) {
	thread := startThread(t)
	region, err := NewRegion(1 << 16)
	if err != nil {
		t.Fatal(err)
	}
	var isOver atomic.Bool
	cancelled, unregistered := make(chan struct{}), make(chan struct{})
	region.Unregister = func() {
		if !isOver.Load() {
			t.Error("the region went while the library had it")
		}
		close(unregistered)
	}
	ctx, cancel := context.WithCancel(t.Context())
	err = thread.Await(ctx, func() Operation {
		cancel()
		return region.During(Operation{Test: func() (bool, error) { return isOver.Load(), nil }, Cancel: func() { close(cancelled) }})
	})
	if !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
	<-cancelled
	if err := thread.Do(t.Context(), func() error { region.Release(); return nil }); err != nil {
		t.Fatal(err)
	}
	isOver.Store(true)
	<-unregistered
	region.Bytes()[0] = 1 // a late byte must not fault
}

func TestOneFailureCancelsTheRestAndWaitsForThem(t *testing.T) {
	failure, cancels, isOver := errors.New("cut"), 0, false
	all := All([]Operation{Ended(failure), {
		Test:   func() (bool, error) { return isOver, errors.New("cancelled") },
		Cancel: func() { cancels++ },
	}})
	first, _ := all.Test()
	all.Cancel()
	isOver = true
	if last, err := all.Test(); first || !last || !errors.Is(err, failure) || cancels != 1 {
		t.Errorf("done %t and then %t, with %v, after %d cancellations", first, last, err, cancels)
	}
}

func TestNothingRunsAfterStop(t *testing.T) {
	thread := NewThread(nil)
	var order []string
	thread.Start(func() Operation { order = append(order, "close"); return Ended(nil) })
	if err := thread.Stop(t.Context(), func() { order = append(order, "last") }); err != nil {
		t.Fatal(err)
	}
	err := thread.Do(t.Context(), func() error { order = append(order, "late"); return nil })
	if !errors.Is(err, ErrStopped) || !slices.Equal(order, []string{"close", "last"}) {
		t.Errorf("got %v after %v", err, order)
	}
}
