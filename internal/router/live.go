package router

import (
	"net/http"
	"sync"
	"time"
)

// liveRequests is the clients' requests that are in progress, queued ones included.
type liveRequests struct {
	mu       sync.Mutex
	requests map[*http.Request]struct{}
	emptied  chan struct{} // set by awaitNone
}

// track lists a request as live until the returned function is called.
func (l *liveRequests) track(request *http.Request) (done func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.requests[request] = struct{}{}
	paceCollector().follow(len(l.requests))
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		if delete(l.requests, request); len(l.requests) == 0 && l.emptied != nil {
			close(l.emptied)
			l.emptied = nil
		}
	}
}

func (l *liveRequests) count() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.requests)
}

// awaitNone reports whether a moment with no request came in time.
func (l *liveRequests) awaitNone(timeout time.Duration) bool {
	emptied := make(chan struct{})
	l.mu.Lock()
	none := len(l.requests) == 0
	l.emptied = emptied
	l.mu.Unlock()
	if none {
		return true
	}
	select {
	case <-emptied:
		return true
	case <-time.After(timeout):
		return false
	}
}

// drain turns the router unready, and lets its requests finish. They can still fail over.
func (r *router) drain() {
	r.draining.Store(true)
	if count := r.live.count(); count > 0 {
		r.log.Info("draining", "requests", count, "timeout", r.cfg.DrainTimeout())
	}
	if !r.live.awaitNone(r.cfg.DrainTimeout()) {
		r.log.Warn("ending the requests that drain_timeout_sec was too short for", "requests", r.live.count())
	}
}
