package policy

import (
	"cmp"
	"slices"
)

const (
	// recomputeWeight is what a computed token costs against a queued one. The queued
	// token delays this request alone. The computed one also delays all that queue
	// behind it, 1/(1-u) requests in all on a worker that is busy for a share u of the
	// time. This is that figure for u near 95%, where the choice matters most.
	recomputeWeight = 16
	// leadDiscount is how much less finished work counts than queued work. It is
	// small enough to move only requests that have little cached.
	leadDiscount = 4
	// popularAfter is how many of the latest popularAfter × workers requests must have
	// a prefix, for it to be more than one worker's share. Fewer could be chance.
	popularAfter = 4
)

// LeastWork takes the worker with the fewest tokens still to compute: those that
// are queued there, and those of this prompt that it lacks.
//
// A prefix that all requests share must not pull them all to one worker. So a
// popular prefix costs only its own time, as a second copy will pay for itself.
// And finished work counts a little, which spreads requests that never queue.
type LeastWork struct {
	// Fetches says that the workers fetch what they lack, and do not compute it.
	Fetches bool

	turn  rotation
	leads leads

	latest []Blocks // oldest first
	seen   uint64   // how many prompts there have been, which numbers them
	kin    Kin[uint64]
	costs  []int
}

// Choose implements Policy.
func (p *LeastWork) Choose(r *Request, candidates []Candidate) int {
	rare := 0 // tokens at the end of the prompt that are a waste to compute twice
	if !p.Fetches {
		rare = r.PromptTokens - p.popularTokens(r.Blocks)
		p.remember(r.Blocks, len(candidates))
	}
	p.costs = p.costs[:0]
	for i := range candidates {
		c := &candidates[i]
		p.costs = append(p.costs, c.QueuedTokens+c.MissingTokens+(recomputeWeight-1)*min(c.MissingTokens, rare)+p.leads.of(c).tokens/leadDiscount)
	}
	picked := p.turn.first(candidates, func(a, b int) int { return cmp.Compare(p.costs[a], p.costs[b]) })
	p.leads.add(candidates, &candidates[picked])
	return picked
}

// popularTokens returns the length of a prompt's popular prefix.
func (p *LeastWork) popularTokens(prompt Blocks) int {
	shared := make([]int, popularAfter, popularAfter+maxKin)
	for _, blocks := range p.kin.Nearest(prompt) {
		shared = append(shared, blocks)
	}
	slices.Sort(shared)
	return prompt.Tokens(shared[len(shared)-popularAfter])
}

func (p *LeastWork) remember(prompt Blocks, workers int) {
	p.kin.Add(prompt, p.seen)
	p.latest, p.seen = append(p.latest, prompt), p.seen+1
	for len(p.latest) > popularAfter*workers {
		p.kin.Remove(p.latest[0], p.seen-uint64(len(p.latest)))
		p.latest[0], p.latest = Blocks{}, p.latest[1:]
	}
}

// Forget drops what is known of a worker that has left for good.
func (p *LeastWork) Forget(address string) { p.leads.forget(address) }
