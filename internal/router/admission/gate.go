// Package admission is the bounded queue in front of prefill. It says when a request
// may go to the workers, or that it may not. What they can take is for the router to say.
package admission

import (
	"cmp"
	"context"
	"math"
	"slices"
	"sync"
	"time"
)

const (
	// burstQueue is the queue's bound if none is set, until overload lasts.
	burstQueue = 4096
	// maxQueuedBytes bounds the bodies that wait, whatever their number.
	maxQueuedBytes = 128 << 20
)

// Refusal is why a request was not let in.
type Refusal string

// The refusals, as metrics spell them.
const (
	QueueFull Refusal = "queue_full"
	// Displaced lost its place in a full queue to a request of higher priority.
	Displaced Refusal = "displaced"
	Waited    Refusal = "wait"
)

func (r Refusal) Error() string { return "not admitted: " + string(r) }

// Limits are what the workers can take. Zero is no limit.
type Limits struct {
	// Active bounds the requests that are with the workers, and Starting those of them that have no token yet.
	Active, Starting int
}

// Gate lets requests in by priority, and then in order of arrival. It is safe for concurrent use.
type Gate struct {
	maxQueued int // 0 leaves it to surge
	maxWait   time.Duration

	mu               sync.Mutex
	limits           Limits
	active, starting map[*Pass]struct{}
	queue            []*Pass // the next is first
	queuedBytes      int
	surge            surge
}

// Pass is one request's place, in the queue and then with the workers.
type Pass struct {
	gate     *Gate
	priority float64
	bytes    int
	verdict  chan error
}

// New returns a Gate without Limits. If maxQueued is 0, the queue takes a burst of
// thousands, but is kept short for as long as more come than can be served.
func New(maxQueued int, maxWait time.Duration) *Gate {
	return &Gate{maxQueued: maxQueued, maxWait: maxWait, active: map[*Pass]struct{}{}, starting: map[*Pass]struct{}{}}
}

// SetLimits takes nothing from the requests that are in already.
func (g *Gate) SetLimits(limits Limits) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.limits = limits
	g.advance()
}

// Load is a snapshot of a Gate.
type Load struct {
	Limits         Limits
	Active, Queued int
}

// Load returns what g holds now.
func (g *Gate) Load() Load {
	g.mu.Lock()
	defer g.mu.Unlock()
	return Load{g.limits, len(g.active), len(g.queue)}
}

// Refuses reports whether the queue is full for a request, so that it need not even be parsed.
// It asks for the priority only then.
func (g *Gate) Refuses(priority func() float64) bool {
	g.mu.Lock()
	full := len(g.queue) >= g.bound()
	var least float64
	if full {
		least = g.queue[len(g.queue)-1].priority
		g.surge.refused(time.Now())
	}
	g.mu.Unlock()
	return full && priority() <= least
}

// Enter waits for the turn of a request with a body of some bytes. The caller must End
// the Pass. The error is a Refusal, or that of ctx.
func (g *Gate) Enter(ctx context.Context, priority float64, bytes int) (*Pass, error) {
	p := &Pass{gate: g, priority: priority, bytes: bytes}
	err := g.join(p)
	if err == nil && p.verdict != nil {
		err = p.wait(ctx)
	}
	if err != nil {
		return nil, err
	}
	return p, nil
}

func (p *Pass) wait(ctx context.Context) error {
	timeout := time.NewTimer(p.gate.maxWait)
	defer timeout.Stop()
	select {
	case err := <-p.verdict:
		return err
	case <-timeout.C:
		p.End()
		return Waited
	case <-ctx.Done():
		p.End()
		return ctx.Err()
	}
}

// join admits p, queues it, or refuses it.
func (g *Gate) join(p *Pass) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	now := time.Now()
	if len(g.queue) == 0 {
		g.surge.emptied(now)
		if g.hasRoom() {
			g.admit(p)
			return nil
		}
	}
	place := len(g.queue)
	for place > 0 && g.queue[place-1].priority < p.priority {
		place--
	}
	if !g.makeRoom(p, place, now) {
		return QueueFull
	}
	p.verdict = make(chan error, 1)
	g.queue, g.queuedBytes = slices.Insert(g.queue, place, p), g.queuedBytes+p.bytes
	return nil
}

// makeRoom displaces the last in the queue, if that is full and p comes before it.
func (g *Gate) makeRoom(p *Pass, place int, now time.Time) bool {
	fits := func(bytes int) bool { return bytes+p.bytes <= maxQueuedBytes }
	if len(g.queue) < g.bound() && fits(g.queuedBytes) {
		return true
	}
	g.surge.refused(now)
	last := len(g.queue) - 1
	if place > last || !fits(g.queuedBytes-g.queue[last].bytes) {
		return false
	}
	g.take(last).verdict <- Displaced
	return true
}

// bound is how many may wait. Under lasting overload a long queue serves no more requests,
// and makes each of them late. A few are enough to keep the workers busy.
func (g *Gate) bound() int {
	if g.maxQueued > 0 || !g.surge.lasting {
		return cmp.Or(g.maxQueued, burstQueue)
	}
	return max(cmp.Or(g.limits.Starting, g.limits.Active)/2, 2)
}

func (g *Gate) hasRoom() bool {
	return len(g.active) < cmp.Or(g.limits.Active, math.MaxInt) && len(g.starting) < cmp.Or(g.limits.Starting, math.MaxInt)
}

func (g *Gate) admit(p *Pass) { g.active[p], g.starting[p] = struct{}{}, struct{}{} }

func (g *Gate) take(place int) *Pass {
	p := g.queue[place]
	g.queue, g.queuedBytes = slices.Delete(g.queue, place, place+1), g.queuedBytes-p.bytes
	return p
}

func (g *Gate) advance() {
	for len(g.queue) > 0 && g.hasRoom() {
		p := g.take(0)
		g.admit(p)
		p.verdict <- nil
		g.surge.served(time.Now(), len(g.queue))
	}
}

// Started says that the request's prompt has been read. A nil Pass ignores it.
func (p *Pass) Started() {
	if p == nil {
		return
	}
	p.gate.mu.Lock()
	defer p.gate.mu.Unlock()
	delete(p.gate.starting, p)
	p.gate.advance()
}

// End gives up the place.
func (p *Pass) End() {
	g := p.gate
	g.mu.Lock()
	defer g.mu.Unlock()
	if _, admitted := g.active[p]; admitted {
		delete(g.active, p)
		delete(g.starting, p)
		g.advance()
	} else if place := slices.Index(g.queue, p); place >= 0 {
		g.take(place)
	}
}
