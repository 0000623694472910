package telemetry

import (
	"slices"
	"sync"
)

// Ring keeps the latest values, and drops the oldest when it is full. It is safe for concurrent use.
type Ring[T any] struct {
	capacity int

	mu     sync.Mutex
	values []T
	oldest int
}

// NewRing takes memory only as it fills. With a capacity of 0 it keeps nothing.
func NewRing[T any](capacity int) *Ring[T] { return &Ring[T]{capacity: capacity} }

// Add keeps value.
func (r *Ring[T]) Add(value T) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.values) < r.capacity {
		r.values = append(r.values, value)
	} else if r.capacity > 0 {
		r.values[r.oldest] = value
		r.oldest = (r.oldest + 1) % r.capacity
	}
}

// Snapshot returns a copy of the values, oldest first.
func (r *Ring[T]) Snapshot() []T {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.inOrder()
}

// Drain is Snapshot, and empties the ring.
func (r *Ring[T]) Drain() []T {
	r.mu.Lock()
	defer r.mu.Unlock()
	values := r.inOrder()
	r.values, r.oldest = nil, 0
	return values
}

func (r *Ring[T]) inOrder() []T { return slices.Concat(r.values[r.oldest:], r.values[:r.oldest]) }
