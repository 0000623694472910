package simulation

import (
	"fmt"
	"slices"
	"time"

	"baton/internal/router/failover"
)

const probeInterval = 100 * time.Millisecond

// router is a simulated router around the real failover decisions. Its view of the fleet lags.
type router struct {
	*world
	views []view // by place
	calls []*call
	live  int // requests
	// generationFirst sends both legs at once.
	generationFirst bool
}

type view struct {
	failover.Worker
	generation bool
	heard      time.Duration
}

func newRouter(w *world) *router {
	r := &router{world: w, views: make([]view, len(w.places)), generationFirst: w.oneIn(2)}
	r.probe()
	return r
}

func (r *router) probe() {
	for i, p := range r.places {
		switch v := &r.views[i]; {
		case p.worker.dead:
			v.State = failover.Down
		case !p.worker.frozen():
			*v = view{describe(p.worker), p.generation, r.now}
		case r.now-v.heard > stallLimit:
			v.State = failover.Stalled
			r.cut(p.worker)
		case v.State == failover.Ready:
			v.State = failover.Doubtful
		}
	}
	if r.now < stormLength || r.live > 0 {
		r.after(probeInterval, r.probe)
	}
}

func describe(n *worker) failover.Worker {
	w := failover.Worker{Address: n.place.address, State: failover.Ready, Repeatable: true, Fingerprint: fmt.Sprint(n.weights), Numerics: "hash"}
	if n.draining {
		w.State = failover.Draining
	}
	return w
}

func (r *router) fleet() (f failover.Fleet) {
	for _, v := range r.views {
		if v.generation {
			f.Generation = append(f.Generation, v.Worker)
		} else {
			f.Context = append(f.Context, v.Worker)
		}
	}
	return f
}

// lose tells the calls of a process that has exited, after what it had sent.
func (r *router) lose(n *worker) {
	for _, c := range r.calls {
		if c.worker == n {
			c.refuse(failover.Died, false)
		}
	}
}

func (r *router) cut(n *worker) {
	for _, c := range slices.Clone(r.calls) {
		switch {
		case c.closed: // with the other leg
		case c.worker == n:
			c.fail(failover.Died, false)
		case c.from != nil && c.from.worker == n && c.hold == c.from: // it waits for n's KV
			c.from.fail(failover.Died, false)
		}
	}
}

// leastFailures is how many, with no token between them, may end a request. In the roughest
// worlds one message in 30 breaks its connection, so a request now and then gets there.
var leastFailures = map[failover.Cause]int{failover.Broke: 6, failover.Left: 3}
