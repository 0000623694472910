package kvcache

import (
	"container/list"
	"time"
)

// Leases keeps values, such as holds, for a fixed term. The caller tells it the
// time, which must not run backwards.
type Leases[K comparable, V any] struct {
	term  time.Duration
	byKey map[K]*list.Element
	order list.List // of lease, the first to end in front
}

type lease[K comparable, V any] struct {
	key   K
	value V
	end   time.Time
}

// NewLeases makes an empty set whose leases last for term.
func NewLeases[K comparable, V any](term time.Duration) *Leases[K, V] {
	return &Leases[K, V]{term: term, byKey: map[K]*list.Element{}}
}

// Len is the number of leases.
func (l *Leases[K, V]) Len() int { return len(l.byKey) }

// Add starts a lease, unless key has one.
func (l *Leases[K, V]) Add(key K, value V, now time.Time) bool {
	if l.Has(key) {
		return false
	}
	l.byKey[key] = l.order.PushBack(lease[K, V]{key, value, now.Add(l.term)})
	return true
}

// Has says whether key has a lease.
func (l *Leases[K, V]) Has(key K) bool { return l.byKey[key] != nil }

// Take ends a lease and returns its value.
func (l *Leases[K, V]) Take(key K) (value V, ok bool) {
	element, ok := l.byKey[key]
	if !ok {
		return value, false
	}
	delete(l.byKey, key)
	return l.order.Remove(element).(lease[K, V]).value, true
}

// NextEnd is when the first lease runs out.
func (l *Leases[K, V]) NextEnd() (time.Time, bool) {
	if l.Len() == 0 {
		return time.Time{}, false
	}
	return l.order.Front().Value.(lease[K, V]).end, true
}

// TakeExpired ends one lease that has run out, if there is one, and returns its value.
func (l *Leases[K, V]) TakeExpired(now time.Time) (value V, ok bool) {
	if end, ok := l.NextEnd(); !ok || end.After(now) {
		return value, false
	}
	return l.TakeOldest()
}

// TakeOldest ends the lease that would run out first, if there is one, and returns its value.
func (l *Leases[K, V]) TakeOldest() (value V, ok bool) {
	if l.Len() == 0 {
		return value, false
	}
	return l.Take(l.order.Front().Value.(lease[K, V]).key)
}
