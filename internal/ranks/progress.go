package ranks

import (
	"sync/atomic"
	"time"
)

// progressInterval is well below any sensible limit on a stall.
const progressInterval = 200 * time.Millisecond

// OnProgress makes rank 0 call note when another rank has got something done.
// Rank 0 may itself have nothing to do until every earlier stage has finished.
func (w *World) OnProgress(note func()) {
	w.calls.mu.Lock()
	defer w.calls.mu.Unlock()
	w.calls.progress = note
}

// ReportProgress returns a function that tells rank 0 of progress, without waiting or
// allocating. From now on rank 0 also hears that this rank is at work on its calls.
func (w *World) ReportProgress() func() {
	var made atomic.Bool
	w.goroutines.Go(func() {
		ticker := time.NewTicker(progressInterval)
		defer ticker.Stop()
		for {
			select {
			case <-w.ctx.Done():
				return
			case <-ticker.C:
			}
			if made.Swap(false) {
				_ = w.controls[0].send(message{Kind: progressed}) // listen notices a failure
			} else if w.calls.anyRunning() {
				_ = w.controls[0].send(message{Kind: answering})
			}
		}
	})
	return func() { made.Store(true) }
}

func (c *calls) anyRunning() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.running) > 0
}

// Silence is the longest that a rank which owes an answer has said nothing. A call
// has no deadline, so this is how a rank that froze outside a step shows. It takes no lock.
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
