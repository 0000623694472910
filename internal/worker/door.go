package worker

import (
	"context"
	"net/http"
	"sync"
	"time"

	"baton/internal/api"
)

// door decides which requests come in, and knows those that have.
type door struct {
	maxQueued int

	mu       sync.Mutex
	inside   map[*job]context.CancelCauseFunc
	queued   map[*job]struct{} // those without a first token
	draining bool
	shut     bool // not even a request that is under way comes in
	// lastForeignLeg is when another router than Baton's last sent a generation leg.
	lastForeignLeg time.Time
}

func newDoor(maxQueued int) *door {
	return &door{maxQueued: maxQueued, inside: map[*job]context.CancelCauseFunc{}, queued: map[*job]struct{}{}}
}

// enter lets j in until it leaves. Work that has been spent elsewhere is not wasted:
// no generation leg or resumed stream is refused for a full queue, and no leg for a drain.
func (d *door) enter(j *job, handOn context.CancelCauseFunc) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	secondLeg := j.request.Disaggregated.Type == api.GenerationOnly
	switch {
	case d.shut, d.draining && !secondLeg:
		return api.ErrDraining
	case len(d.queued) >= d.maxQueued && !secondLeg && j.resume == nil:
		j.to.Header().Set("Retry-After", "1")
		full := api.Errorf(http.StatusTooManyRequests, "%d requests are queued already: try again soon, add workers, or raise max_queued_requests", len(d.queued))
		full.Code = api.CodeQueueFull
		return full
	case secondLeg && !j.routed:
		d.lastForeignLeg = time.Now()
	}
	d.inside[j], d.queued[j] = handOn, struct{}{}
	return nil
}

// served takes j out of the queue.
func (d *door) served(j *job) {
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.queued, j)
}

func (d *door) leave(j *job) {
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.queued, j)
	delete(d.inside, j)
}

func (d *door) state() (queued int, draining bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	return len(d.queued), d.draining
}

func (d *door) beginDrain() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.draining = true
}

// linger is how long after a foreign router's last generation leg another is waited
// for. Such a router does not try a second worker, as Baton's does.
const linger = time.Second

// shutIfIdle says whether nobody is inside or expected, and then keeps it so.
func (d *door) shutIfIdle() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	idle := len(d.inside) == 0 && (d.shut || time.Since(d.lastForeignLeg) > linger)
	d.shut = d.shut || idle
	return idle
}

// handOn shuts the door, and tells every request inside to go on elsewhere.
func (d *door) handOn() (requests int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.shut = true
	for _, cancel := range d.inside {
		cancel(api.ErrDraining)
	}
	return len(d.inside)
}
