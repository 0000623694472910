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

// request is one client's order on its way through the fleet.
type request struct {
	*router
	order  *order
	course failover.Course
	legs   []*call // of the latest attempt
	hold   *call   // the context call whose hold is wanted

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
			first := q.send(contexts, false)
			if !first.early {
				return
			}
			q.hold = first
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

func (q *request) send(offered []failover.Worker, generation bool) *call {
	seen := offered[q.random.IntN(len(offered))]
	at := slices.IndexFunc(q.places, func(p *place) bool { return p.address == seen.Address })
	c := &call{request: q, seen: seen, view: &q.views[at], worker: q.places[at].worker, generation: generation, from: q.hold}
	c.early = q.generationFirst && !q.course.Suspect()
	for _, tokens := range q.answer {
		c.delivered = append(c.delivered, slices.Clone(tokens))
	}
	q.legs, q.calls = append(q.legs, c), append(q.calls, c)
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
	return c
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

// leastFailures is how many, with no token between them, may end a request. In the roughest
// worlds one message in 30 breaks its connection, so a request now and then gets there.
var leastFailures = map[failover.Cause]int{failover.Broke: 6, failover.Left: 3}

func (q *request) retry(failure failover.Failure) {
	q.failures[failure.Cause]++
	early := q.legs[len(q.legs)-1].early
	verdict := q.course.Failed(failure, q.fleet())
	if q.hangUp(); !verdict.KeepHold || early {
		q.releaseHold()
	}
	deadly := q.failures[failover.Died] >= failover.MaxDeaths
	mostVictims := failover.MaxDeaths
	if q.generationFirst {
		mostVictims++ // the first attempt's two workers may die together
	}
	switch {
	case verdict.Deadly != deadly || q.victims > mostVictims:
		violate("after %d deaths without a token, the verdict is %+v", q.failures[failover.Died], verdict)
	case verdict.Again:
		q.after(verdict.Pause, q.attempt)
	case deadly:
		q.end("given up as deadly")
	case failure.Cause == failover.Busy:
		q.end("refused as busy")
	case q.failures[failure.Cause] < leastFailures[failure.Cause]:
		violate("a request is given up after only %v", q.failures)
	default:
		q.end("out of retries: " + string(failure.Cause))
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
	q.hangUp()
	q.releaseHold()
}

func (q *request) hangUp() {
	for _, c := range q.legs {
		c.close()
	}
	q.legs = nil
}

// call is one connection from the router to a worker.
type call struct {
	*request
	seen       failover.Worker
	view       *view
	worker     *worker
	generation bool
	early      bool      // both legs are sent at once
	from       *call     // the context call whose hold it is to fetch
	delivered  [][]int32 // nil unless it resumes a stream
	first      []device.Token
	withheld   []func() // what the generation leg has sent before this context leg's answer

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
		c.afterContext(func() {
			c.releaseHold()
			c.gain(c, choice, token)
		})
	})
}

// afterContext leaves a reply unread until the context leg has been answered too.
func (c *call) afterContext(read func()) {
	if c.from != nil && !c.from.closed {
		c.from.withheld = append(c.from.withheld, read)
	} else {
		read()
	}
}

func (c *call) finish(first []device.Token) {
	c.first = first
	c.carry(func() {
		switch c.close(); {
		case c.generation:
			c.afterContext(c.complete)
		case c.early:
			for _, read := range c.withheld {
				read()
			}
		case slices.ContainsFunc(first, func(t device.Token) bool { return !slices.Contains(c.order.endTokens, t.ID) }):
			c.hold = c
			c.attempt()
		default:
			for choice, token := range first {
				c.gain(c, choice, token.ID)
			}
			c.complete()
		}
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
