package simulation

import (
	"time"

	"baton/internal/engine/scheduler"
)

func (n *worker) hold(ticket *call, seq *scheduler.Sequence) {
	if n.lent[ticket] {
		return
	}
	n.holds.Add(ticket, seq, n.clock())
	n.owners = append(n.owners, seq)
	n.do(lease, func() {
		for expired, ok := n.holds.TakeExpired(n.clock()); ok; expired, ok = n.holds.TakeExpired(n.clock()) {
			n.tally["holds expired"]++
			n.free(expired)
		}
		if n.holds.Has(ticket) {
			violate("a hold on %s outlives its lease", n.place.address)
		}
	})
}

func (n *worker) release(ticket *call) {
	if seq, ok := n.holds.Take(ticket); ok {
		n.free(seq)
	}
}

func (n *worker) free(held *scheduler.Sequence) {
	n.owners = without(n.owners, held)
	n.scheduler.Release(held)
}

// transfer is one hand-over. Its KV moves a few tokens at a time, from the real blocks of the hold.
type transfer struct {
	*worker // the receiver
	job     *job
	lead    *scheduler.Sequence
	sender  *worker
	held    *scheduler.Sequence // once it is claimed
	giveUp  time.Duration
	// waiting says that it came early, and asks for no room until the sender has begun on the prompt.
	waiting bool
}

const transferPoll = 20 * time.Millisecond

func (n *worker) fetch(j *job) {
	t := &transfer{worker: n, job: j, lead: j.choices[0], sender: j.call.from.worker, giveUp: n.now + 2*lease}
	n.owners = append(n.owners, t.lead)
	if t.waiting = j.call.early; !t.waiting {
		n.scheduler.Add(t.lead)
	}
	n.do(n.latency(), t.claim)
}

func (t *transfer) claim() {
	if t.sender.dead || t.sender.frozen() || t.sender.weights != t.weights {
		t.end(false)
		return
	}
	if t.held = t.sender.offer(t.job.call.from); t.held == nil && t.waiting && !t.failedHere() {
		t.do(t.upTo(transferPoll), t.claim)
		return
	}
	t.sender.do(max(t.giveUp+lease-t.now, 0), t.letGo) // in case the receiver is never heard of again
	if t.waiting && !t.failed() {
		t.waiting = false
		t.scheduler.Add(t.lead)
	}
	t.awaitRoom()
}

// offer gives a hold, or lends a prompt that is being read. It returns nil if there is neither.
func (n *worker) offer(ticket *call) *scheduler.Sequence {
	if held, ok := n.holds.Take(ticket); ok {
		return held
	}
	for _, j := range n.jobs {
		if lead := j.choices[0]; j.call == ticket && n.scheduler.Lend(lead) {
			n.tally["prompts claimed during prefill"]++
			n.lent[ticket], n.owners = true, append(n.owners, lead)
			return lead
		}
	}
	return nil
}

func (t *transfer) letGo() {
	if t.held != nil {
		delete(t.sender.lent, t.job.call.from)
		t.sender.free(t.held)
		t.held = nil
	}
}

func (t *transfer) failedHere() bool { return t.job.closed || t.now > t.giveUp }

func (t *transfer) failed() bool { return t.failedHere() || t.held == nil || t.sender.dead }

func (t *transfer) awaitRoom() {
	switch {
	case t.failed():
		t.end(false)
	case t.job.reserved:
		t.move(t.lead.Table.Blocks, t.lead.Computed)
	default:
		t.do(transferPoll, t.awaitRoom)
	}
}

// move writes a piece before it knows whether the piece is wanted, or whole.
func (t *transfer) move(blocks []int32, from int) {
	prompt := len(t.job.call.order.prompt)
	if from == prompt && t.job.call.from.first != nil {
		t.end(true)
		return
	}
	t.do(t.latency(), func() {
		to, damaged := min(from+1+t.random.IntN(8), prompt), t.held == nil
		if !damaged {
			to = max(min(to, t.held.Computed), from)
			damaged = to > from && t.breaks()
		}
		for position := from; position < to; position++ {
			if *t.slot(t.lead.Home, blocks, position) = t.random.Uint64(); !damaged {
				*t.slot(t.lead.Home, blocks, position) = *t.sender.slot(t.held.Home, t.held.Table.Blocks, position)
			}
		}
		if damaged || t.failed() {
			t.end(false)
		} else {
			t.move(blocks, to)
		}
	})
}

func (t *transfer) end(whole bool) {
	t.sender.do(t.latency(), t.letGo)
	t.owners = without(t.owners, t.lead)
	switch {
	case whole:
		t.tally["hand-overs"]++
		t.scheduler.Received(t.lead, t.job.call.order.seed, t.job.call.from.first, nil)
	case !t.waiting:
		t.tally["hand-overs recomputed"]++
		t.scheduler.Recompute(t.lead)
	case !t.job.closed:
		t.lead.Remote = false
		t.scheduler.Add(t.lead)
	}
}
