package engine

import (
	"runtime"
	"slices"
	"time"

	"baton/internal/device"
	"baton/internal/engine/scheduler"
	"baton/internal/kvcache"
)

func (e *Engine) loop() {
	// The device may pin this thread to a core. It is never unlocked, so that it
	// ends with the loop instead of going back to the runtime.
	runtime.LockOSThread()
	for e.ctx.Err() == nil {
		if e.step() {
			continue
		}
		select {
		case <-e.wake:
		case <-e.ctx.Done():
		}
	}
}

// step computes one plan, and says whether there was one.
func (e *Engine) step() bool {
	e.progress.begin()
	defer e.progress.end()
	if !e.schedule() {
		return false
	}
	e.sampled = slices.Grow(e.sampled[:0], len(e.plan.Sampling))[:len(e.plan.Sampling)]
	began := time.Now()
	e.layersRun = 0
	e.model.Run(&e.plan.Batch, e.cache, e.sampled, e.afterLayer)

	e.mu.Lock()
	defer e.mu.Unlock()
	if e.ctx.Err() == nil { // Close cuts a step short, whoever wants it
		e.commitStep(began, time.Now())
	}
	return true
}

func (e *Engine) schedule() bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.ctx.Err() != nil {
		return false
	}
	planned := e.scheduler.Plan(&e.plan)
	e.abandon.Store(false)
	e.dispatch()
	e.announcePlanned(&e.plan)
	e.beginStep(time.Now())
	return planned
}

func (e *Engine) afterLayer() bool {
	e.progress.noteLayer()
	e.endpoint.Stored(e.plan.Segments, e.layersRun)
	e.layersRun++
	return !e.abandon.Load()
}

// dispatch passes the scheduler's news to the streams. It never waits for them.
func (e *Engine) dispatch() {
	for events := e.scheduler.Events(); len(events) > 0; events = e.scheduler.Events() {
		now := time.Now()
		for i := range events {
			e.handle(&events[i], now)
		}
		// This may admit sequences, which is more news.
		e.tendHolds(now)
	}
}

func (e *Engine) handle(event *scheduler.Event, now time.Time) {
	s := e.streams[event.Sequence]
	switch event.Kind {
	case scheduler.Copied:
		e.copyKV(event.Copy)
	case scheduler.Reserved:
		signal(s.reserved)
	case scheduler.Held:
		s.held = true
		e.holds.add(s.holdAs, &hold{sequence: event.Sequence, result: s.result(), name: s.holdName, since: now}, now)
	case scheduler.Gained:
		s.deliver(event, now)
	}
}

// copyKV goes through the wire form, which is safe beside a running step and
// costs little for less than a block.
func (e *Engine) copyKV(c kvcache.Copy) {
	dev := e.model.Device
	e.copiedBlocks = [2]int32{c.From, c.To}
	for layer := range e.cache.Layout.Layers {
		dev.ReadKV(e.copied, e.cache, device.CacheRange{Layer: layer, To: c.Tokens, Blocks: e.copiedBlocks[:1]})
		dev.WriteKV(e.cache, device.CacheRange{Layer: layer, To: c.Tokens, Blocks: e.copiedBlocks[1:]}, e.copied)
	}
}
