// Package policy decides which worker gets a request. A policy sees only a
// snapshot and has no I/O, clock or lock; those are left to the router.
package policy

// Candidate is what a policy knows about one worker.
type Candidate struct {
	Address string
}

// RoundRobin takes workers in turn. The zero value starts with the first.
type RoundRobin struct{ next int }

// Pick returns an index into candidates, which must not be empty. It passes over
// the worker at the address avoid, unless there is no other.
func (r *RoundRobin) Pick(candidates []Candidate, avoid string) int {
	picked := r.next % len(candidates)
	if candidates[picked].Address == avoid {
		picked = (picked + 1) % len(candidates)
	}
	r.next = picked + 1
	return picked
}
