package router

import (
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"

	"baton/internal/api"
	"baton/internal/router/policy"
)

// worker is one address in one role.
type worker struct {
	role    string
	address string
	calls   *callCounters
	isBaton atomic.Bool // as of its latest response
}

func (w *worker) String() string { return fmt.Sprintf("the %s worker at %s", w.role, w.address) }

// failed blames w for cause.
func (w *worker) failed(cause error) *api.Error {
	return api.Errorf(http.StatusBadGateway, "%v failed: %v", w, cause)
}

// group is the workers of one role.
type group struct {
	workers    []*worker
	candidates []policy.Candidate

	mu     sync.Mutex
	policy policy.RoundRobin
}

func newGroup(role string, addresses []string, calls *callCounters) *group {
	g := &group{}
	for _, address := range addresses {
		g.workers = append(g.workers, &worker{role: role, address: address, calls: calls})
		g.candidates = append(g.candidates, policy.Candidate{Address: address})
	}
	return g
}

// pick takes the worker at the address avoid only if there is no other.
func (g *group) pick(avoid string) *worker {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.workers[g.policy.Pick(g.candidates, avoid)]
}
