package simulation

import (
	"fmt"
	"slices"
	"time"

	"baton/internal/device"
	"baton/internal/router/failover"
)

const probeInterval = 100 * time.Millisecond

// router is a simulated router around the real failover decisions. Its view of the fleet lags.
type router struct {
	*world
	views []view // by place
	calls []*call
	live  int // requests
}

type view struct {
	failover.Worker
	generation bool
	heard      time.Duration
}

func newRouter(w *world) *router {
	r := &router{world: w, views: make([]view, len(w.places))}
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
		if c.worker == n {
			c.fail(failover.Died, false)
		}
	}
}

// request is one client's order on its way through the fleet.
type request struct {
	*router
	order  *order
	course failover.Course
	call   *call
	hold   *call // the context call whose hold is wanted

	answer [][]int32 // what the client has, by choice; nil before the first token
	right  [][]int32 // what the worker that began it would have given
	// The simulation keeps its own count of the failures since the latest token.
	failures map[failover.Cause]int
	victims  int
	ended    bool
}

func (r *router) accept(o *order) *request {
	q := &request{router: r, order: o, course: failover.Course{MaxRetries: 1}, failures: map[failover.Cause]int{}}
	r.live++
	q.attempt()
	return q
}

func (q *request) attempt() {
	if q.ended {
		return
	}
	if !q.course.Begun() && q.hold == nil {
		contexts, err := q.course.Contexts(q.fleet())
		if err != nil {
			q.findNoWorker(err)
			return
		}
		if len(contexts) > 0 {
			q.send(contexts, false)
			return
		}
	}
	var partner *failover.Worker
	if q.hold != nil {
		partner = &q.hold.seen
	}
	if generations, err := q.course.Generations(q.fleet(), partner); err != nil {
		q.findNoWorker(err)
	} else {
		q.send(generations, true)
	}
}

// findNoWorker is wrong if the fleet is of one model, and a generation worker has never faltered.
func (q *request) findNoWorker(why error) {
	if q.spared != nil && !q.upgrading {
		violate("a request is refused although %s is well: %v", q.spared.address, why)
	}
	q.end("found no worker")
}

func (q *request) send(offered []failover.Worker, generation bool) {
	seen := offered[q.random.IntN(len(offered))]
	at := slices.IndexFunc(q.places, func(p *place) bool { return p.address == seen.Address })
	c := &call{request: q, seen: seen, view: &q.views[at], worker: q.places[at].worker, generation: generation, from: q.hold}
	for _, tokens := range q.answer {
		c.delivered = append(c.delivered, slices.Clone(tokens))
	}
	q.call, q.calls = c, append(q.calls, c)
	switch {
	case c.worker.dead:
		c.refuse(failover.Left, true)
	case fmt.Sprint(c.worker.weights) != seen.Fingerprint: // it has restarted, and refuses what another model began
		c.reply(func() {
			c.view.Worker = describe(c.worker)
			c.fail(failover.Left, true)
		})
	default:
		c.worker.do(q.latency(), func() { c.worker.take(c) })
	}
}

// gain checks each token as the client gets it.
func (q *request) gain(from *call, choice int, token int32) {
	if q.answer == nil {
		q.answer = make([][]int32, q.order.choices)
		for i := range q.answer {
			q.right = append(q.right, from.worker.weights.answer(q.order, i))
		}
	}
	q.answer[choice] = append(q.answer[choice], token)
	if got, want := q.answer[choice], q.right[choice]; !slices.Equal(got, want[:min(len(got), len(want))]) {
		violate("a wrong answer from %s: choice %d is %v, want %v", from.seen.Address, choice, got, want)
	}
	clear(q.failures)
	q.course.Delivered(from.seen, 1)
}

func (q *request) complete() {
	if !slices.EqualFunc(q.answer, q.right, slices.Equal) || q.answer == nil {
		violate("a cut answer looks complete: %v, want %v", q.answer, q.right)
	}
	q.end("answered")
}

func (q *request) retry(failure failover.Failure) {
	q.failures[failure.Cause]++
	verdict := q.course.Failed(failure, q.fleet())
	if !verdict.KeepHold {
		q.releaseHold()
	}
	deadly := q.failures[failover.Died] >= failover.MaxDeaths
	switch {
	case verdict.Deadly != deadly || q.victims > failover.MaxDeaths:
		violate("after %d deaths without a token, the verdict is %+v", q.failures[failover.Died], verdict)
	case verdict.Again:
		q.after(verdict.Pause, q.attempt)
	case deadly:
		q.end("given up as deadly")
	case failure.Cause == failover.Busy:
		q.end("refused as busy")
	case q.failures[failure.Cause] < 3:
		violate("a request is given up after only %v", q.failures)
	default:
		q.end("out of retries")
	}
}

func (q *request) releaseHold() {
	if hold := q.hold; hold != nil && !q.breaks() {
		hold.worker.do(q.latency(), func() { hold.worker.release(hold) })
	}
	q.hold = nil
}

func (q *request) end(how string) {
	if q.ended {
		return
	}
	q.ended = true
	q.live--
	q.tally[how]++
	if q.call != nil {
		q.call.close()
	}
	q.releaseHold()
}

// call is one connection from the router to a worker.
type call struct {
	*request
	seen       failover.Worker
	view       *view
	worker     *worker
	generation bool
	from       *call     // the context call whose hold it is to fetch
	delivered  [][]int32 // nil unless it resumes a stream
	first      []device.Token

	arrival        time.Duration // of the latest reply, so that replies stay in order
	closed, hungUp bool          // as the router and the worker know it
}

func (c *call) reply(read func()) {
	c.arrival = max(c.arrival, c.now+c.latency())
	c.after(c.arrival-c.now, func() {
		if !c.closed {
			read()
		}
	})
}

// carry is reply for what a broken connection can lose.
func (c *call) carry(read func()) {
	if c.breaks() {
		c.refuse(failover.Broke, false)
	} else {
		c.reply(read)
	}
}

func (c *call) refuse(cause failover.Cause, untouched bool) {
	c.reply(func() { c.fail(cause, untouched) })
}

func (c *call) stream(choice int, token int32) {
	c.carry(func() {
		c.releaseHold()
		c.gain(c, choice, token)
	})
}

func (c *call) finish(first []device.Token) {
	c.first = first
	c.carry(func() {
		c.close()
		if !c.generation && slices.ContainsFunc(first, func(t device.Token) bool { return !slices.Contains(c.order.endTokens, t.ID) }) {
			c.hold = c
			c.attempt()
			return
		}
		for choice, token := range first {
			c.gain(c, choice, token.ID)
		}
		c.complete()
	})
}

func (c *call) fail(cause failover.Cause, untouched bool) {
	c.close()
	if c.worker.dead && c.worker == c.worker.place.worker {
		c.view.State = failover.Down
	}
	if !c.generation {
		c.hold = c // in case it made one
	}
	c.retry(failover.Failure{Worker: c.seen, Generation: c.generation, Cause: cause, Untouched: untouched})
}

func (c *call) close() {
	if !c.closed {
		c.closed, c.calls = true, without(c.calls, c)
		c.worker.do(c.latency(), func() { c.worker.hangUp(c) })
	}
}
