package router

import (
	"fmt"
	"slices"
	"sync/atomic"

	"baton/internal/router/placement"
)

// worker is one address in one role.
type worker struct {
	group   *group
	address string

	isBaton  atomic.Bool             // as of its latest response
	packsIDs atomic.Bool             // an answer has shown that it can return ids in base64
	known    atomic.Pointer[learned] // nil if it must be asked again
}

func (w *worker) String() string { return fmt.Sprintf("the %s worker at %s", w.group.role, w.address) }

// group is the workers of one role.
type group struct {
	role    placement.Role
	workers []*worker
	calls   *callCounters
}

func newGroup(role placement.Role, addresses []string, calls *callCounters) *group {
	g := &group{role: role, calls: calls}
	for _, address := range addresses {
		g.workers = append(g.workers, &worker{group: g, address: address})
	}
	return g
}

func (g *group) at(address string) *worker {
	return g.workers[slices.IndexFunc(g.workers, func(w *worker) bool { return w.address == address })]
}

func (g *group) hasOtherThan(addresses []string) bool {
	return slices.ContainsFunc(g.workers, func(w *worker) bool { return !slices.Contains(addresses, w.address) })
}
