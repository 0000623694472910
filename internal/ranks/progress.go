package ranks

import (
	"fmt"
	"math"
	"time"
)

// progressInterval is well below any sensible limit on a stall.
const progressInterval = 200 * time.Millisecond

// A frozen rank first makes its worker unready, and may yet thaw. It is given up after the longer of these.
const (
	leastPatience = time.Minute
	stallsBorne   = 6
)

// OnProgress makes rank 0 call note when another rank has got something done.
// Rank 0 may itself have nothing to do until every earlier stage has finished.
func (w *World) OnProgress(note func()) {
	w.calls.mu.Lock()
	defer w.calls.mu.Unlock()
	w.calls.progress = note
}

// ReportProgress returns a function that tells rank 0 of progress, without waiting or allocating.
func (w *World) ReportProgress() func() { return func() { w.progressed.Store(true) } }

// AllowSilence has rank 0 bear with a frozen rank for several times the limit on a stall, if that is longer than usual.
func (w *World) AllowSilence(stall time.Duration) {
	w.patience.Store(int64(min(stall, math.MaxInt64/stallsBorne) * stallsBorne))
}

// keepInTouch has every other rank tell rank 0 that it runs, however long its step or call takes.
func (w *World) keepInTouch() {
	ticker := time.NewTicker(progressInterval)
	defer ticker.Stop()
	for {
		select {
		case <-w.ctx.Done():
			return
		case <-ticker.C:
		}
		switch {
		case w.rank == 0:
			w.missTheFrozen()
		case w.progressed.Swap(false):
			_ = w.controls[0].send(message{Kind: progressed}) // listen notices a failure
		default:
			_ = w.controls[0].send(message{Kind: alive})
		}
	}
}

// missTheFrozen ends the World, and so every wait for a rank that has long said nothing. It
// counts ticks and reads no clock, so ranks that were suspended together go on together.
func (w *World) missTheFrozen() {
	patience := max(time.Duration(w.patience.Load()), leastPatience)
	for rank := 1; rank < len(w.controls); rank++ {
		if time.Duration(w.controls[rank].quietTicks.Add(1))*progressInterval > patience {
			w.end(fmt.Errorf("%s has shown no sign of life for %v, so the whole worker stops: see whether it was stopped or its host is swapping, or raise stall_timeout_sec", w.name(rank), patience))
		}
	}
}

// Silence is the longest that a rank which owes an answer has said nothing. This is how a
// rank that froze outside a step shows, long before it ends the World. It takes no lock.
func (w *World) Silence() (longest time.Duration) {
	for _, c := range w.controls {
		if c == nil {
			continue
		}
		if since := c.silentSince.Load(); since != nil {
			longest = max(longest, time.Since(*since))
		}
	}
	return longest
}

// restartSilence needs calls.mu.
func (c *control) restartSilence() {
	if c.owed == 0 {
		c.silentSince.Store(nil)
	} else {
		c.silentSince.Store(new(time.Now()))
	}
}
