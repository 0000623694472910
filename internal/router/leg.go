package router

import (
	"context"
	"errors"
	"net/http"
	"time"

	"baton/internal/api"
	"baton/internal/router/dialect"
	"baton/internal/router/failover"
	"baton/internal/router/placement"
	"baton/internal/telemetry"
)

// leg is one attempt at one worker. It is that worker's load from its pick to its end.
type leg struct {
	worker *worker
	seen   failover.Worker // as it was when picked, or when it answered
	role   placement.Role
	call   *placement.Call
	calls  *callCounters
	source *leg // the context leg whose KV it takes, or nil

	profile dialect.Profile // set by begin, as is the epoch
	epoch   string

	visit  telemetry.Visit
	header http.Header // of its answer
	usage  dialect.Usage
}

// callFunc writes the request of a leg that has begun.
type callFunc func(*leg) (message, error)

func (l *leg) peer() dialect.Peer {
	return dialect.Peer{Profile: l.profile, Address: l.worker.address, Rank: l.call.Rank, Ranks: l.call.Ranks}
}

// post addresses a call to the route that the client used.
func (f *flow) post(call dialect.Call) message {
	if call.Header == nil {
		call.Header = http.Header{}
	}
	return message{method: http.MethodPost, path: string(f.request.Endpoint), object: call.Body, header: call.Header}
}

// begin counts l as a call, and learns how to speak to its worker. If that fails, l has ended.
func (f *flow) begin(ctx context.Context, l *leg) (err error) {
	l.calls.begun.Inc()
	f.note(l)
	if l.profile, err = f.router.profileOf(ctx, l.worker, l.role); err != nil {
		l.end(ctx, false, err)
	}
	l.epoch = l.worker.current().epoch
	return err
}

// end says whether the worker got as far as computing the prompt, and what went wrong, if anything.
func (l *leg) end(ctx context.Context, computed bool, err error) {
	l.call.End(computed)
	if failure, ok := errors.AsType[*callError](err); ok && failure.leg == nil {
		failure.leg = l
	}
	l.calls.countEnd(ctx, err, time.Since(l.visit.Sent))
}

func (f *flow) send(ctx context.Context, l *leg, m message) (*response, error) {
	if l.seen.Repeatable {
		m.header.Set(api.RequestHeader, f.entry.Header())
	}
	if f.exchange.wantsTiming {
		m.header.Set(telemetry.ReturnMetricsHeader, "1")
	}
	f.exchange.span.Inject(m.header)
	l.visit.Sent = time.Now()
	response, err := f.call(ctx, l, m)
	if err != nil {
		return nil, err
	}
	// It may have been replaced since its last probe.
	if picked := l.seen.Fingerprint; picked != "" && response.status.Fingerprint != picked {
		response.close()
		return nil, l.worker.errorf(http.StatusServiceUnavailable, "has restarted with another fingerprint").because(failover.Left)
	}
	l.seen.Numerics, l.epoch = numericsOf(response.status), response.status.Epoch
	return response, nil
}

// open runs a generation leg until there is something to relay. The reply then owns l.
func (f *flow) open(ctx context.Context, l *leg, write callFunc) (_ *reply, err error) {
	if err := f.begin(ctx, l); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			l.end(ctx, false, err)
		}
	}()
	m, err := write(l)
	if err != nil {
		return nil, err
	}
	response, err := f.send(ctx, l, m)
	if err != nil {
		return nil, err
	}
	return awaitReply(l, response, f.request.Streaming.Enabled)
}
