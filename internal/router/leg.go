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

	profile      dialect.Profile // set by begin, as is the epoch
	epoch        string
	resumeHeader string // empty unless it goes on with another's stream

	visit  telemetry.Visit
	header http.Header // of its answer
	usage  dialect.Usage
}

// bodyFunc writes a request's body for a leg that has begun.
type bodyFunc func(*leg) ([]byte, error)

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

func (f *flow) send(ctx context.Context, l *leg, body []byte) (*response, error) {
	m := message{method: http.MethodPost, path: string(f.request.Endpoint), body: body, header: http.Header{}}
	if l.seen.Repeatable {
		m.header.Set(api.RequestHeader, f.entry.Header())
	}
	if l.resumeHeader != "" {
		m.header.Set(api.ResumeHeader, l.resumeHeader)
	} else if signature := dialect.Sign(string(f.router.cfg.InternalRequestAuthKey), body); signature != "" {
		m.header.Set(api.SignatureHeader, signature)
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

// prefill runs the context leg of a context-first flow. If it fails, no hold is left.
func (f *flow) prefill(ctx context.Context, l *leg) (answer *dialect.ContextAnswer, err error) {
	defer func() {
		l.end(ctx, err == nil, err)
		if isRefusal(err) {
			f.holder = nil
		} else if err != nil {
			f.releaseHold()
		}
	}()
	requestID := f.router.ids.next()
	f.joinOn(requestID)
	body, err := f.askContext(ctx, l, requestID, dialect.ContextFirst)
	if err != nil {
		return nil, err
	}
	if answer, err = dialect.ParseContextAnswer(l.profile, body); err != nil {
		return nil, l.worker.failed(err)
	}
	if id := answer.ContextID(); id != 0 && id != requestID {
		f.joinOn(id) // an older worker numbers requests by itself
	}
	if answer.OffersPackedIDs() {
		l.worker.packsIDs.Store(true)
	}
	return answer, nil
}

// prefillEarly runs the context leg of a generation-first flow, whose answer says nothing that is needed.
func (f *flow) prefillEarly(ctx context.Context, l *leg, requestID int64) error {
	_, err := f.askContext(ctx, l, requestID, dialect.GenerationFirst)
	l.end(ctx, err == nil, err)
	f.promptRead()
	return err
}

func (f *flow) askContext(ctx context.Context, l *leg, requestID int64, style dialect.Style) ([]byte, error) {
	body, err := f.prompt.ContextBody(l.profile, requestID, style, f.router.packsIDs(l.worker))
	if err != nil {
		return nil, err
	}
	response, err := f.send(ctx, l, body)
	if err != nil {
		return nil, err
	}
	defer response.close()
	answer, err := response.readAll()
	if err == nil {
		l.answered(response.header)
		l.usage.Update(answer)
	}
	return answer, err
}

// open runs a generation leg until there is something to relay. The reply then owns l.
func (f *flow) open(ctx context.Context, l *leg, write bodyFunc) (_ *reply, err error) {
	if err := f.begin(ctx, l); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			l.end(ctx, false, err)
		}
	}()
	body, err := write(l)
	if err != nil {
		return nil, err
	}
	response, err := f.send(ctx, l, body)
	if err != nil {
		return nil, err
	}
	return awaitReply(l, response, f.request.Streaming.Enabled)
}
