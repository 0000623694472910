package policy

import "container/list"

// recent is a map that knows which key was put longest ago. The zero value is empty.
type recent[K comparable, V any] struct {
	byKey map[K]*list.Element
	order list.List // of pair[K, V], oldest first
}

type pair[K comparable, V any] struct {
	key   K
	value V
}

func (r *recent[K, V]) len() int { return len(r.byKey) }

func (r *recent[K, V]) get(key K) (value V, ok bool) {
	if element, ok := r.byKey[key]; ok {
		return element.Value.(pair[K, V]).value, true
	}
	return value, false
}

func (r *recent[K, V]) put(key K, value V) {
	if r.byKey == nil {
		r.byKey = map[K]*list.Element{}
	}
	if element, ok := r.byKey[key]; ok {
		r.order.Remove(element)
	}
	r.byKey[key] = r.order.PushBack(pair[K, V]{key, value})
}

// dropOldest removes an entry, of which there must be one, and returns its value.
func (r *recent[K, V]) dropOldest() V {
	oldest := r.order.Remove(r.order.Front()).(pair[K, V])
	delete(r.byKey, oldest.key)
	return oldest.value
}
