package router

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"baton/internal/api"
	"baton/internal/idle"
	"baton/internal/router/failover"
	"baton/internal/router/placement"
)

// run makes attempts until the client has its whole answer, or package failover gives up.
func (f *flow) run(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer f.releaseHold()
	defer f.cancelReservation()

	began := time.Now()
	var latest *callError
	for {
		err := f.attempt(ctx)
		failure, ok := errors.AsType[*callError](err)
		if !ok || ctx.Err() != nil || isRefusal(err) {
			return f.explainLack(err, latest)
		}
		latest = failure
		if err := f.prepareRetry(ctx, failure, began); err != nil {
			return err
		}
	}
}

// explainLack tells a client for whom no worker is left what became of the last.
func (f *flow) explainLack(err error, latest *callError) error {
	if !isLack(err) || latest == nil {
		return err
	}
	f.router.metrics.abandoned.WithLabelValues(codeNoWorker).Inc()
	return unavailable(fmt.Errorf("%w; and %w", latest, err))
}

// prepareRetry returns nil when it is time for another attempt, or else what the client is to be told.
func (f *flow) prepareRetry(ctx context.Context, failure *callError, began time.Time) error {
	l, metrics := failure.leg, f.router.metrics
	f.interrupted = cmp.Or(f.interrupted, time.Now())
	judged := failover.Failure{Worker: l.seen, Generation: l.role == placement.Generation, Cause: f.diagnose(ctx, failure), Untouched: failure.unsent}
	if f.course.Begun() && !f.progress.Resumable() {
		judged.Cause = failover.Denied // its worker did not tell the tokens
	}
	l.worker.forget() // it may come back as another revision
	verdict := f.course.Failed(judged, f.router.checkedView(ctx).Fleet)
	if !verdict.Again {
		return f.giveUp(failure, judged, verdict)
	}
	f.router.log.Info("trying again", "request_id", f.entry.ID, "cause", judged.Cause, "error", failure)
	metrics.failovers.WithLabelValues(string(judged.Cause)).Inc()
	l.calls.retried.Inc()
	f.retries++
	if verdict.KeepHold && f.held != nil {
		f.firstTried = cmp.Or(f.firstTried, l.visit.Sent)
	} else {
		f.firstTried = began
		f.abandonPair()
	}
	if verdict.Pause > 0 && !idle.For(ctx, verdict.Pause) {
		return failure
	}
	return nil
}

func (f *flow) giveUp(failure *callError, judged failover.Failure, verdict failover.Verdict) error {
	switch {
	case verdict.Deadly:
		f.router.metrics.abandoned.WithLabelValues(reasonDeaths).Inc()
		return api.Errorf(http.StatusBadGateway, "%d workers died under this request with no token gained, so it may be the cause and is not tried again; last, %v",
			failover.MaxDeaths, failure)
	case judged.Cause == failover.Busy && judged.Worker.Repeatable:
		return &api.Error{Status: http.StatusTooManyRequests, Code: api.CodeQueueFull, Message: failure.Error()}
	}
	return failure
}

func (f *flow) diagnose(ctx context.Context, e *callError) failover.Cause {
	l := e.leg
	switch {
	case e.cause != "":
		return e.cause
	case e.reset && !e.unsent && f.hasDied(ctx, l):
		return failover.Died
	case e.reset:
		return failover.Broke
	case e.unsent:
		return failover.Left
	case e.told.Status == http.StatusGatewayTimeout && l.role == placement.Generation && l.worker.current().state == failover.Ready:
		return failover.Denied // the answer would take as long on another
	}
	return failover.Erred
}

// hasDied tells a worker's death from the loss of one connection, which look alike.
func (f *flow) hasDied(ctx context.Context, l *leg) bool {
	f.router.recheck(ctx, l.worker)
	now := l.worker.current()
	return now.epoch != l.epoch || now.state == failover.Down || now.state == failover.Stalled
}
