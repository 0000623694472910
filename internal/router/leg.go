package router

import (
	"context"
	"net/http"
	"time"

	"baton/internal/api"
	"baton/internal/router/dialect"
	"baton/internal/router/placement"
	"baton/internal/telemetry"
)

// leg is one attempt at one worker. It is that worker's load from its pick to its end.
type leg struct {
	worker  *worker
	call    *placement.Call
	profile dialect.Profile // set by begin

	visit  telemetry.Visit
	header http.Header // of its answer
	usage  dialect.Usage
}

// bodyFunc writes a request's body for a worker with the given profile.
type bodyFunc func(dialect.Profile) ([]byte, error)

// begin counts l as a call, and learns how to speak to its worker. If that fails, l has ended.
func (f *flow) begin(ctx context.Context, l *leg) (err error) {
	l.worker.group.calls.begun.Inc()
	f.note(l)
	if l.profile, err = f.router.profileOf(ctx, l.worker); err != nil {
		l.end(ctx, false, err)
	}
	return err
}

// end says whether the worker got as far as computing the prompt, and what went wrong, if anything.
func (l *leg) end(ctx context.Context, computed bool, err error) {
	l.call.End(computed)
	l.worker.group.calls.countEnd(ctx, err, time.Since(l.visit.Sent))
}

func (f *flow) send(ctx context.Context, l *leg, body []byte) (*response, error) {
	m := message{method: http.MethodPost, path: string(f.request.Endpoint), body: body, header: http.Header{}}
	if l.worker.isBaton.Load() {
		m.header.Set(api.RequestHeader, f.entry.Header())
	}
	if signature := dialect.Sign(string(f.router.cfg.InternalRequestAuthKey), body); signature != "" {
		m.header.Set(api.SignatureHeader, signature)
	}
	if f.exchange.wantsTiming {
		m.header.Set(telemetry.ReturnMetricsHeader, "1")
	}
	f.exchange.span.Inject(m.header)
	l.visit.Sent = time.Now()
	return f.router.client.call(ctx, l.worker, m)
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
	l.placeTimelineLast()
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
	body, err := write(l.profile)
	if err != nil {
		return nil, err
	}
	response, err := f.send(ctx, l, body)
	if err != nil {
		return nil, err
	}
	return awaitReply(l, response, f.request.Streaming.Enabled)
}
