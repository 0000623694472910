package router

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sync/singleflight"

	"baton/internal/api"
	"baton/internal/idle"
	"baton/internal/router/dialect"
	"baton/internal/router/failover"
)

const (
	// The pauses between probes: of a ready worker, of another, and before the router is ready.
	readyInterval = 500 * time.Millisecond
	downInterval  = 100 * time.Millisecond
	startInterval = 25 * time.Millisecond
	// doubtAfter is how long a probe may go unanswered before new work prefers other workers.
	doubtAfter = time.Second
	// recheckTimeout is how long a request waits for a probe that decides its way.
	recheckTimeout = 500 * time.Millisecond
)

// watch probes w, so that it is known to be down, frozen or back without a request having
// to find out. It follows its clock too.
func (r *router) watch(ctx context.Context, w *worker) {
	var clock sync.WaitGroup
	defer clock.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	clock.Go(func() {
		select {
		case <-w.healthy:
			r.followClock(ctx, w, handshakeInterval)
		case <-ctx.Done():
		}
	})
	for {
		<-r.probe(w)
		interval := r.probeInterval()
		switch f := w.current(); {
		case f.state == failover.Ready && f.epoch != "" && w.known.Load() == nil:
			_, _ = r.learn(ctx, w) // on failure, the next call asks again
		case f.state != failover.Ready && r.ready.Load():
			interval = min(interval, downInterval)
		case f.state != failover.Ready:
			interval = startInterval
		}
		if !idle.For(ctx, interval) || r.dropIfGone(w) {
			return
		}
	}
}

func (r *router) probeInterval() time.Duration { return min(readyInterval, r.cfg.StallTimeout()/8) }

// probe asks w for its health, unless that is being done. So a thousand streams that break
// together cost one probe. The channel has a value once the outcome is in w's facts.
func (r *router) probe(w *worker) <-chan singleflight.Result {
	return w.probes.DoChan("", func() (any, error) {
		err := r.askHealth(w)
		if r.life.Err() != nil {
			return nil, nil
		}
		w.mu.Lock()
		isNews := err != nil && w.trouble == nil
		w.trouble = err
		w.mu.Unlock()
		if isNews && (r.ready.Load() || discovers(&r.cfg)) { // listed workers are expected to be loading at first
			r.log.Info("a probe failed", "error", err)
		}
		if f := w.current(); f.state == failover.Stalled && f.isBaton {
			w.cutCalls()
		} else if err == nil || errors.Is(err, errOtherDialect) {
			w.settle(err)
		}
		return nil, nil
	})
}

func (r *router) askHealth(w *worker) error {
	stall := r.cfg.StallTimeout()
	// However long ago the last answer was, it may be this router that was held up.
	ctx, cancel := context.WithTimeout(r.life, max(time.Until(w.lastAnswer.Add(stall)), stall/4)+r.healthDelay())
	defer cancel()
	doubt := time.AfterFunc(doubtAfter+r.healthDelay(), w.doubt)
	response, err := r.client.roundTrip(ctx, w, message{method: http.MethodGet, path: api.HealthPath})
	doubt.Stop()
	if err != nil {
		if r.life.Err() == nil { // or the router has cut the probe short itself
			w.unanswered(err, stall)
		}
		return w.failed(fmt.Errorf("GET %s: %w", api.HealthPath, err))
	}
	defer func() { _ = response.Body.Close() }()                        // it was only read
	body, _ := io.ReadAll(io.LimitReader(response.Body, maxErrorBytes)) // even without it, the status says enough
	w.lastAnswer = time.Now()
	var refusal *api.Error
	if response.StatusCode/100 != 2 {
		refusal = dialect.ParseError(response.StatusCode, body)
		err = w.errorf(http.StatusBadGateway, "answered GET %s with %d: %s", api.HealthPath, refusal.Status, refusal.Message)
	}
	if refusal == nil && !w.current().snapshot(w.address).Serves() {
		if err := r.welcome(w, response.Header); err != nil {
			return err
		}
	}
	status, _ := api.ParseStatus(response.Header)
	w.update(func(f *facts) {
		f.identify(response, status)
		f.state, f.role = stateOf(status, refusal, stall-r.probeInterval()), cmp.Or(status.Role, f.role)
	})
	return err
}

// healthDelay is how long a worker's engine may take over a probe, by design.
func (r *router) healthDelay() time.Duration {
	if r.rules.SlowHealth {
		return 2 * time.Second
	}
	return 0
}

// stateOf reads the answer to a probe. Refusal is nil if it was a success.
func stateOf(status api.Status, refusal *api.Error, patience time.Duration) failover.State {
	switch {
	case status.Stalled >= patience, refusal != nil && refusal.Code == api.CodeStalled:
		return failover.Stalled
	case status.Draining:
		return failover.Draining
	case refusal != nil:
		return failover.Down
	}
	return failover.Ready
}

func (w *worker) doubt() {
	w.update(func(f *facts) {
		if f.state == failover.Ready {
			f.state = failover.Doubtful
		}
	})
}

// unanswered judges a probe that got no response. Another engine's worker may be silent
// only because it is busy, and its calls cannot be repeated, so it never counts as stalled.
func (w *worker) unanswered(err error, stall time.Duration) {
	switch {
	case errors.Is(err, syscall.ECONNREFUSED): // its host is there, and has closed any connection to a dead process
		w.lastAnswer = time.Now()
		w.setState(failover.Down)
	case w.current().isForeign && !isDialError(err):
		w.doubt()
	case time.Since(w.lastAnswer) >= stall:
		w.setState(failover.Stalled)
	default:
		w.setState(failover.Down)
	}
}

// recheck probes some workers now, and waits a short while for the outcome.
func (r *router) recheck(ctx context.Context, workers ...*worker) {
	var probes []<-chan singleflight.Result
	for _, w := range workers {
		probes = append(probes, r.probe(w))
	}
	ctx, cancel := context.WithTimeout(ctx, recheckTimeout)
	defer cancel()
	for _, done := range probes {
		select {
		case <-done:
		case <-ctx.Done():
		}
	}
}

// checkedView asks again before it tells of a role with no worker, or of no pair, since one may
// have come back or changed its role this instant. Silent workers are left out: a probe of each is under way.
func (r *router) checkedView(ctx context.Context) *view {
	v := r.view()
	if v.unfit == nil && (len(v.Context) == 0 || countServing(v.Context) > 0) {
		return v
	}
	r.recheck(ctx, slices.DeleteFunc(slices.Clone(v.workers), func(w *worker) bool {
		state := w.current().state
		return state == failover.Stalled || state == failover.Doubtful || state == failover.Ready && v.unfit == nil
	})...)
	return r.view()
}
