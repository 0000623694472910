package engine

import (
	"runtime"
	"slices"
	"time"

	"baton/internal/engine/scheduler"
	"baton/internal/idle"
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

// flight is a plan that has been sent to the ranks.
type flight struct {
	plan  scheduler.Plan
	batch Batch
}

// flights is a queue with room for one plan in each pipeline stage.
type flights struct {
	ring          []flight
	oldest, count int
}

func (q *flights) at(i int) *flight { return &q.ring[(q.oldest+i)%len(q.ring)] }

// step fills the pipeline and computes its oldest plan, and says whether there was one.
func (e *Engine) step() bool {
	e.progress.begin()
	defer e.progress.end()
	if !e.fillPipeline() {
		return false
	}
	e.sampled = slices.Grow(e.sampled[:0], len(e.plan.Sampling))[:len(e.plan.Sampling)]
	began := time.Now()
	e.model.Run(&e.plan.Batch, e.cache, e.sampled, e.afterLayer)
	if e.drafting.speculator != nil {
		e.draft(time.Since(began))
	}
	e.land(began)
	return true
}

// land commits the oldest plan, which has run.
func (e *Engine) land(began time.Time) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.ctx.Err() == nil { // Close, or a rank's failure, cuts a step short, whoever wants it
		e.counters.CopiedBytes += int64(e.plan.CopiedTokens * e.identity.Layout.Layers * e.identity.Layout.WireBytesPerToken())
		e.flights.oldest, e.flights.count = (e.flights.oldest+1)%len(e.flights.ring), e.flights.count-1
		e.commitStep(began, time.Now())
	}
}

// fillPipeline sends out plans while a stage is free, and leaves the oldest in e.plan.
func (e *Engine) fillPipeline() bool {
	q := &e.flights
	for q.count < len(q.ring) && e.schedule() {
		e.team.send(&e.plan.Batch)
	}
	if q.count > 0 && e.plan != &q.at(0).plan {
		e.mu.Lock()
		defer e.mu.Unlock()
		e.plan, e.batch = &q.at(0).plan, q.at(0).batch
	}
	return q.count > 0
}

// schedule adds a plan to those in flight, and says whether there was one.
func (e *Engine) schedule() bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.ctx.Err() != nil {
		return false
	}
	next := e.flights.at(e.flights.count)
	e.plan = &next.plan
	planned := e.scheduler.Plan(e.plan)
	e.abandon.Store(false)
	e.dispatch()
	e.announcePlanned(e.plan)
	e.beginStep(time.Now())
	if next.batch = e.batch; planned {
		e.flights.count++
	}
	return planned
}

func (e *Engine) afterLayer() bool {
	e.progress.noteLayer()
	if e.team.world != nil { // the other ranks would wait for this one, so it finishes even a plan that nobody wants
		return e.ctx.Err() == nil
	}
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
	case scheduler.Reserved:
		idle.Wake(s.reserved)
	case scheduler.Held:
		s.held = true
		e.holds.add(&hold{ticket: s.holdAs, sequence: event.Sequence, result: s.result(), name: s.holdName, since: now}, now)
	case scheduler.Gained:
		s.deliver(event, now)
	}
}
