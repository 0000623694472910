package simulation

import (
	"slices"
	"time"

	"baton/internal/device"
	"baton/internal/router/failover"
)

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
