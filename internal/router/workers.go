package router

import (
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"sync/atomic"

	"baton/internal/api"
	"baton/internal/router/placement"
)

// worker is one address in one role.
type worker struct {
	group   *group
	address string

	isBaton   atomic.Bool                  // as of its latest response
	announced atomic.Pointer[announcement] // likewise; nil unless it is Baton's, and loaded
	down      atomic.Bool                  // the latest call could not connect, or got a 503
	packsIDs  atomic.Bool                  // an answer has shown that it can return ids in base64
	known     atomic.Pointer[learned]      // nil if it must be asked again

	clock      atomic.Pointer[clockSample] // nil until a handshake succeeds
	clockTried chan struct{}               // closed after the first, however it went
}

// announcement is what a Baton worker's headers say of its model.
type announcement struct {
	vocabulary int
	language   string
}

// heard learns from the head of a response.
func (w *worker) heard(response *http.Response) {
	w.isBaton.Store(response.Header.Get(api.WorkerHeader) != "")
	w.down.Store(response.StatusCode == http.StatusServiceUnavailable)
	var announced *announcement
	if vocabulary, err := strconv.Atoi(response.Header.Get(api.VocabularyHeader)); err == nil {
		announced = &announcement{vocabulary, response.Header.Get(api.LanguageHeader)}
	}
	w.announced.Store(announced)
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
		g.workers = append(g.workers, &worker{group: g, address: address, clockTried: make(chan struct{})})
	}
	return g
}

func (g *group) at(address string) *worker {
	return g.workers[slices.IndexFunc(g.workers, func(w *worker) bool { return w.address == address })]
}

func (g *group) hasOtherThan(addresses []string) bool {
	return slices.ContainsFunc(g.workers, func(w *worker) bool { return !slices.Contains(addresses, w.address) })
}

func (g *group) downAddresses() (addresses []string) {
	for _, w := range g.workers {
		if w.down.Load() {
			addresses = append(addresses, w.address)
		}
	}
	return addresses
}
