// Package policy decides which worker gets a request, and keeps the index of what
// each has cached. It sees only snapshots, and has no I/O, clock, lock or
// goroutine; those are left to package placement.
package policy

import "cmp"

// Policy is one role's rule, with whatever it remembers of earlier picks.
type Policy interface {
	// Choose returns an index into candidates, which must not be empty.
	Choose(r *Request, candidates []Candidate) int
}

// Request is what a policy knows about a prompt. Each reads only some of it.
type Request struct {
	// PromptTokens is the prompt's length, or an estimate if it was not tokenized.
	PromptTokens int
	// Blocks is empty if no cache could supply any of it.
	Blocks Blocks
	// Opening stands for the start of a chat, and is 0 for other requests.
	Opening uint64
	// Conversation is the client's id for it, or empty.
	Conversation string
	// Trail is the content by which a conversation is known without an id.
	Trail Trail
}

// Candidate is what a policy knows about one worker, as one request sees it.
type Candidate struct {
	// Address names the worker, or one of its data-parallel ranks, and Position is its place in the role's list.
	Address  string
	Position int

	// Requests is the number of live calls, and Size the sum of their prompts' lengths.
	Requests, Size int
	// QueuedTokens is the work that the live calls stand for.
	QueuedTokens int

	// CachedTokens is the start of the prompt that the worker has, in CachedBlocks full blocks.
	CachedTokens, CachedBlocks int
	// MissingTokens is what it will still lack once its live calls are computed.
	MissingTokens int
}

// rotation breaks ties: it takes the first of the best after its last pick, in
// list order. A counter modulo the number of ties could starve a worker.
type rotation struct{ next int }

// best returns the index of a candidate that no other comes before.
func (r *rotation) best(candidates []Candidate, compare func(a, b *Candidate) int) int {
	return r.first(candidates, func(a, b int) int { return compare(&candidates[a], &candidates[b]) })
}

// first is best, for an order that is known by index.
func (r *rotation) first(candidates []Candidate, compare func(a, b int) int) int {
	best := 0
	for i := 1; i < len(candidates); i++ {
		order := compare(i, best)
		if order < 0 || order == 0 && candidates[best].Position < r.next && r.next <= candidates[i].Position {
			best = i
		}
	}
	r.next = candidates[best].Position + 1
	return best
}

func byRequests(a, b *Candidate) int { return cmp.Compare(a.Requests, b.Requests) }

func bySize(a, b *Candidate) int { return cmp.Compare(a.Size, b.Size) }

// RoundRobin takes workers in turn. The zero value starts with the first.
type RoundRobin struct{ turn rotation }

// Choose implements Policy.
func (p *RoundRobin) Choose(_ *Request, candidates []Candidate) int {
	return p.turn.best(candidates, func(_, _ *Candidate) int { return 0 })
}

// LoadBalancing takes the worker with the fewest live calls.
type LoadBalancing struct {
	// UseTokens weighs each call by the length of its prompt.
	UseTokens bool

	turn rotation
}

// Choose implements Policy.
func (p *LoadBalancing) Choose(_ *Request, candidates []Candidate) int {
	if p.UseTokens {
		return p.turn.best(candidates, bySize)
	}
	return p.turn.best(candidates, byRequests)
}
