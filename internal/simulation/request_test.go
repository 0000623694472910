package simulation

import (
	"fmt"
	"slices"

	"baton/internal/router/failover"
)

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

func (r *router) accept(o *order) *request {
	q := &request{router: r, order: o, course: failover.Course{MaxRetries: 1}, failures: map[failover.Cause]int{}}
	r.live++
	q.attempt()
	return q
}
