package simulation

import (
	"slices"
	"time"

	"baton/internal/device"
	"baton/internal/engine/scheduler"
	"baton/internal/kvcache"
	"baton/internal/router/failover"
)

// worker is one simulated process around a real scheduler, pool and set of leases.
type worker struct {
	*world
	place   *place
	weights weights

	pool              kvcache.Pools // one for each rank under attention DP
	blockSize, blocks int           // of each pool
	scheduler         *scheduler.Scheduler
	memory            []uint64          // a slot for each token of each block
	plans             []*scheduler.Plan // in flight, oldest first
	stages            int               // how many may be
	jobs              []*job
	holds             *kvcache.Leases[*call, *scheduler.Sequence] // a context call is its own ticket
	lent              map[*call]bool                              // the tickets that were claimed during prefill
	// owners are the sequences that may have blocks although they have no job: holds, and those being filled.
	owners []*scheduler.Sequence

	maxQueued      int
	dead, draining bool
	frozenUntil    time.Duration
}

// job is a call that a worker has taken.
type job struct {
	call       *call
	choices    []*scheduler.Sequence
	unfinished int
	reserved   bool
	closed     bool
	first      []device.Token
}

func newWorker(w *world, at *place) *worker {
	r := w.random
	likely := func() bool { return !w.oneIn(4) }
	blockSize := 1 << r.IntN(4)
	blocks := longestRequest/blockSize + r.IntN(3*longestRequest/blockSize)>>r.IntN(3)
	homes := max(1, r.IntN(4))
	n := &worker{
		world: w, place: at, weights: at.weights, blockSize: blockSize, blocks: blocks, memory: make([]uint64, homes*blocks*blockSize),
		stages: max(1, r.IntN(4)), lent: map[*call]bool{},
		holds: kvcache.NewLeases[*call, *scheduler.Sequence](lease), maxQueued: 8 << r.IntN(4),
		pool: kvcache.NewPools(kvcache.Options{Blocks: blocks, TokensPerBlock: blockSize, Reuse: likely(), PartialReuse: likely(), CopyInUse: likely()}, homes),
	}
	n.scheduler = scheduler.New(scheduler.Policy{
		Sequences: 1 + r.IntN(8), Rows: 2 + r.IntN(16), Capacity: scheduler.Capacity(max(0, r.IntN(6)-3)),
		ChunkedPrefill: likely(), EqualProgress: !likely(), Priorities: !likely(), Depth: n.stages,
	}, n.pool...)
	return n
}

// do has the process act after a delay, or when it has thawed, unless it is dead by then.
func (n *worker) do(delay time.Duration, act func()) {
	n.after(delay, func() {
		switch {
		case n.dead:
		case n.frozen():
			n.do(n.frozenUntil-n.now, act)
		default:
			act()
			n.settle()
		}
	})
}

func (n *worker) frozen() bool { return n.now < n.frozenUntil }

func (n *worker) freeze(length time.Duration) {
	n.frozenUntil = max(n.frozenUntil, n.now+length)
	n.tally["freezes"]++
}

func (n *worker) crash() {
	n.tally["crashes"]++
	n.exit()
}

func (n *worker) exit() {
	n.dead = true
	n.router.lose(n)
	n.after(n.upTo(time.Second), func() { n.place.worker = newWorker(n.world, n.place) })
}

func (n *worker) drain() {
	n.do(0, func() { n.draining = true })
	n.do(n.upTo(300*time.Millisecond), func() {
		for _, j := range slices.Clone(n.jobs) {
			n.close(j)
			j.call.refuse(failover.Left, false)
			n.tally["streams handed on"]++
		}
		n.exit()
	})
}

func (n *worker) take(c *call) {
	underWay := c.from != nil
	switch {
	case c.hungUp:
	case c.order.poisonous:
		c.victims++
		n.crash()
	case n.draining && !underWay:
		c.refuse(failover.Left, true)
	case n.scheduler.Waiting() >= n.maxQueued && !underWay && c.delivered == nil:
		c.refuse(failover.Busy, true)
	default:
		n.start(c)
	}
}

func (n *worker) start(c *call) {
	o, j := c.order, &job{call: c}
	for i := range o.choices {
		j.choices = append(j.choices, &scheduler.Sequence{
			MinLength: len(o.prompt) + o.minTokens, MaxLength: len(o.prompt) + o.maxTokens, EndTokens: o.endTokens,
			Sampling: device.Sampling{Seed: o.seed, Choice: i}, Priority: o.priority, Table: kvcache.Table{Salt: o.salt},
		})
		if !c.generation {
			j.choices[i].MaxLength = len(o.prompt) + 1
		}
		if !c.generation && c.early && o.minTokens == 0 { // there must be a hold even for an end token
			j.choices[i].EndTokens = nil
		}
	}
	n.jobs = append(n.jobs, j)
	if c.delivered != nil {
		n.resume(j)
		return
	}
	lead := j.choices[0]
	lead.Tokens, lead.Forks, lead.KeepKV, lead.Remote = slices.Clone(o.prompt), j.choices[1:], !c.generation, c.from != nil
	j.unfinished = o.choices
	if lead.Remote {
		n.fetch(j)
	} else {
		n.scheduler.Add(lead)
	}
}

func (n *worker) resume(j *job) {
	n.tally["resumes"]++
	for i, seq := range j.choices {
		if delivered := j.call.delivered[i]; !j.call.order.ends(delivered) {
			seq.Tokens = slices.Concat(j.call.order.prompt, delivered)
			j.unfinished++
			n.scheduler.Add(seq)
		}
	}
}

func (n *worker) close(j *job) {
	j.closed, n.jobs = true, without(n.jobs, j)
	for _, seq := range j.choices {
		n.scheduler.Cancel(seq)
	}
}

func (n *worker) hangUp(c *call) {
	c.hungUp = true
	if i := slices.IndexFunc(n.jobs, func(j *job) bool { return j.call == c }); i >= 0 {
		n.close(n.jobs[i])
	}
}

func without[T comparable](list []T, member T) []T {
	return slices.DeleteFunc(list, func(other T) bool { return other == member })
}

// settle follows everything that the process does.
func (n *worker) settle() {
	if n.dead {
		return
	}
	for n.dispatch(); len(n.plans) < n.stages; {
		plan, before := new(scheduler.Plan), n.scheduler.Preemptions()
		planned := n.scheduler.Plan(plan)
		n.tally["preemptions"] += int(n.scheduler.Preemptions() - before)
		if n.dispatch(); !planned {
			break
		}
		n.plans = append(n.plans, plan)
		n.do(n.upTo(10*time.Millisecond), n.step)
	}
	n.audit()
}

func (n *worker) dispatch() {
	for _, event := range n.scheduler.Events() {
		// A job that was closed after its sequence had been admitted has nobody to tell.
		if i := slices.IndexFunc(n.jobs, func(j *job) bool { return slices.Contains(j.choices, event.Sequence) }); i >= 0 {
			n.handle(n.jobs[i], event)
		}
	}
	for _, j := range slices.Clone(n.jobs) {
		if j.unfinished == 0 {
			n.jobs = without(n.jobs, j)
			j.call.finish(j.first)
		}
	}
}

func (n *worker) handle(j *job, event scheduler.Event) {
	switch {
	case event.Kind == scheduler.Reserved:
		j.reserved = true
	case event.Kind == scheduler.Held:
		n.hold(j.call, event.Sequence)
	case j.call.generation:
		j.call.stream(event.Sequence.Sampling.Choice, event.Token.ID)
	default:
		j.first = append(j.first, event.Token)
	}
	if event.Finish != scheduler.Unfinished {
		j.unfinished--
	}
}

func (n *worker) slot(home int, blocks []int32, position int) *uint64 {
	return &n.memory[(home*n.blocks+int(blocks[position/n.blockSize]))*n.blockSize+position%n.blockSize]
}

// step computes the oldest plan from the plan and the memory alone, as a model would.
func (n *worker) step() {
	plan := n.plans[0]
	n.plans = n.plans[1:]
	for _, c := range plan.Copies {
		for position := range n.blockSize {
			*n.slot(int(c.Home), []int32{c.To}, position) = *n.slot(int(c.Home), []int32{c.From}, position)
		}
	}
	var outputs []uint64 // by row
	for i, segment := range plan.Segments {
		var attended uint64
		for position := range segment.Position + segment.Rows {
			slot := n.slot(int(plan.Homes[i]), segment.Blocks, position)
			if position < segment.Position {
				attended = mix(attended, *slot)
				continue
			}
			*slot = n.weights.kv(attended, plan.Tokens[len(outputs)])
			attended = mix(attended, *slot)
			outputs = append(outputs, attended)
		}
	}
	var tokens []device.Token
	row := -1
	for _, how := range plan.Sampling {
		if !how.SameRow {
			row++
		}
		tokens = append(tokens, sample(outputs[plan.SampleRows[row]], how))
	}
	n.scheduler.Commit(plan, tokens)
}

// audit wants the pinned blocks to be exactly those that have an owner.
func (n *worker) audit() {
	owned, count := make([]bool, len(n.memory)), 0
	own := func(sequences []*scheduler.Sequence) {
		for _, seq := range sequences {
			for _, id := range seq.Table.Blocks {
				if block := seq.Home*n.blocks + int(id); !owned[block] {
					owned[block] = true
					count++
				}
			}
		}
	}
	own(n.owners)
	for _, j := range n.jobs {
		own(j.choices)
	}
	for _, plan := range n.plans {
		own(plan.Sequences)
	}
	if count != n.pool.Pinned() {
		violate("%s has %d blocks pinned, but %d have an owner", n.place.address, n.pool.Pinned(), count)
	}
}

func (n *worker) expectClean() {
	if left := n.pool.Pinned() + n.holds.Len() + n.scheduler.Waiting() + n.scheduler.Admitted() + len(n.jobs); left > 0 {
		violate("%s is not clean: %d blocks pinned, %d holds, %d jobs", n.place.address, n.pool.Pinned(), n.holds.Len(), len(n.jobs))
	}
}
