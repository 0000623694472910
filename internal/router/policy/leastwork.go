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

	turn   rotation
	lead   map[string]int // tokens given to a worker beyond the one that has had fewest
	latest []Blocks
}

// Choose implements Policy.
func (p *LeastWork) Choose(r *Request, candidates []Candidate) int {
	rare := 0 // tokens at the end of the prompt that are a waste to compute twice
	if !p.Fetches {
		rare = r.PromptTokens - p.popularTokens(r.Blocks, len(candidates))
	}
	cost := func(c *Candidate) int {
		return c.QueuedTokens + c.MissingTokens + (recomputeWeight-1)*min(c.MissingTokens, rare) + p.lead[c.Address]/leadDiscount
	}
	picked := p.turn.best(candidates, func(a, b *Candidate) int { return cmp.Compare(cost(a), cost(b)) })
	p.addLead(candidates, &candidates[picked])
	return picked
}

// popularTokens returns the length of a prompt's popular prefix, and remembers the prompt.
func (p *LeastWork) popularTokens(prompt Blocks, workers int) int {
	shared := make([]int, popularAfter, popularAfter+len(p.latest))
	for _, earlier := range p.latest {
		shared = append(shared, prompt.Shared(earlier))
	}
	slices.Sort(shared)
	p.latest = append(p.latest, prompt)
	p.latest = slices.Delete(p.latest, 0, max(len(p.latest)-popularAfter*workers, 0))
	return shared[len(shared)-popularAfter] * prompt.Size
}

// addLead measures from the last of the candidates. A worker that is not among
// them keeps its figure, so it is not flooded to make up for its absence.
func (p *LeastWork) addLead(candidates []Candidate, picked *Candidate) {
	if p.lead == nil {
		p.lead = map[string]int{}
	}
	p.lead[picked.Address] += picked.MissingTokens
	least := p.lead[picked.Address]
	for _, c := range candidates {
		least = min(least, p.lead[c.Address])
	}
	for _, c := range candidates {
		p.lead[c.Address] -= least
	}
}

// Forget drops what is known of a worker that has left for good.
func (p *LeastWork) Forget(address string) { delete(p.lead, address) }
