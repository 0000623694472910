package router

import (
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/singleflight"

	"baton/internal/router/failover"
	"baton/internal/router/placement"
)

// worker is one address, whatever its roles, and across restarts.
type worker struct {
	address string
	changed func() // called after each change of facts

	mu      sync.Mutex
	facts   facts
	roles   []placement.Role       // none once it is no longer listed
	calls   map[*response]struct{} // in progress
	fetches map[*fetch]struct{}    // other workers' calls that wait for its KV
	// trouble is why the latest probe failed, or nil.
	trouble error

	probes     singleflight.Group
	lastAnswer time.Time // when a probe last got any answer; belongs to the probe that runs
	healthy    chan struct{}
	// misfit is closed if it turns out to run another engine.
	misfit chan struct{}

	packsIDs atomic.Bool             // an answer has shown that it can return ids in base64
	known    atomic.Pointer[learned] // nil if it must be asked again

	clock      atomic.Pointer[clockSample] // nil until a handshake succeeds
	clockTried chan struct{}               // closed after the first, however it went
	restarted  chan struct{}               // asks for a handshake
}

func newWorker(address string, changed func()) *worker {
	return &worker{
		address: address, changed: changed, facts: facts{state: failover.Down}, calls: map[*response]struct{}{}, fetches: map[*fetch]struct{}{},
		lastAnswer: time.Now(),
		healthy:    make(chan struct{}), misfit: make(chan struct{}), clockTried: make(chan struct{}), restarted: make(chan struct{}, 1),
	}
}

// settle ends the start-up's wait for w, with an error if it will never do. Only the probe that runs may call it.
func (w *worker) settle(err error) {
	outcome := w.healthy
	if err != nil {
		outcome = w.misfit
	}
	select {
	case <-outcome:
	default:
		close(outcome)
	}
}

// track lists a call as in progress until untrack.
func (w *worker) track(call *response) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.calls[call] = struct{}{}
}

func (w *worker) untrack(call *response) {
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.calls, call)
}

// callCount counts the calls that wait on w, its own and others'.
func (w *worker) callCount() int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return len(w.calls) + len(w.fetches)
}

// cutCalls ends every call that waits on w, so that each request can go on elsewhere.
func (w *worker) cutCalls() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for call := range w.calls {
		call.cancel(errStalled)
	}
	for waiting := range w.fetches {
		waiting.cancel(errStalled)
	}
}

func (w *worker) playedRoles() []placement.Role {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.roles
}

func (w *worker) String() string {
	if roles := w.playedRoles(); len(roles) == 1 {
		return fmt.Sprintf("the %s worker at %s", roles[0], w.address)
	}
	return "the worker at " + w.address
}
