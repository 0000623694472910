package router

import (
	"context"
	"net/http"
	"time"

	"baton/internal/api"
	"baton/internal/router/dialect"
	"baton/internal/router/failover"
)

// sink is where a flow's reply goes: to the client, or into the reply to a list of prompts.
type sink interface {
	answer(body []byte) error
	// event takes each event of a stream, the last included. Raw is nil if the router wrote Data.
	event(api.Event) error
}

func isDone(event api.Event) bool { return string(event.Data) == api.Done }

var doneEvent = api.Event{Data: []byte(api.Done)}

func (f *flow) relay(ctx context.Context, from *reply) (err error) {
	defer func() { from.close(ctx, err) }()
	// Without this header the worker may still be fetching, so the hold stays to the end.
	switch from.handOver() {
	case api.HandOverReceived:
		f.holder = nil
	case api.HandOverRecomputed:
		f.releaseHold()
	}
	f.noteReply(from.leg)
	if !f.request.Streaming.Enabled {
		f.finish(http.StatusOK)
		return f.to.answer(from.whole)
	}
	if err := f.relayChunks(from); err != nil {
		if client, keepsEventsBack := f.to.(output); keepsEventsBack {
			_ = client.flush() // it is to have all that it is counted as having; if it has left, ctx says so
		}
		return err
	}
	f.finish(http.StatusOK)
	from.current.Followed = from.response.ended && !f.exchange.wantsTiming // by the end of the response
	if err := f.deliver(from.leg, from.current); err != nil {
		return err
	}
	f.noteClosingEvent(from)
	from.response.awaitEnd()
	return nil
}

// relayChunks returns nil when the current event is [DONE].
func (f *flow) relayChunks(from *reply) (err error) {
	for err == nil && !isDone(from.current) {
		from.current.Followed = from.current.Followed && from.awaitContext == nil
		err = f.deliver(from.leg, from.current)
		if from.joinContext(); err == nil {
			from.current, err = from.next()
		}
	}
	from.joinContext()
	return err
}

// deliver notes the tokens that an event has, and passes it on without what only the router may see.
func (f *flow) deliver(by *leg, event api.Event) (err error) {
	var cleaned []byte
	if dialect.MayHaveInternals(event.Data) {
		if cleaned, err = dialect.ForClient(event.Data); err != nil {
			return by.worker.failed(err)
		}
	}
	before := f.progress.Tokens()
	if event, err = f.progress.Record(event); err != nil {
		return by.worker.failed(err).because(failover.Denied) // where the stream stands is no longer known
	}
	f.course.Delivered(by.seen, f.progress.Tokens()-before)
	if cleaned != nil {
		event = api.Event{Data: cleaned}
	}
	return f.to.event(event)
}

// noteReply notes that l has something for the client.
func (f *flow) noteReply(l *leg) {
	f.held = nil
	if now := time.Now(); !f.course.Begun() {
		f.firstToken = now
		f.exchange.pass.Started()
	} else {
		f.resumes++
		f.router.metrics.countResume(f.course.SameBits(l.seen), now.Sub(f.interrupted))
	}
	f.interrupted = time.Time{}
}

// relayContextAnswer serves a request that its first tokens ended.
func (f *flow) relayContextAnswer(answer *dialect.ContextAnswer) error {
	f.firstToken = time.Now()
	if !f.request.Streaming.Enabled {
		body, err := answer.Body()
		if err != nil {
			return err
		}
		f.finish(http.StatusOK)
		return f.to.answer(body)
	}
	chunks, err := answer.Chunks(f.request.Endpoint, f.request.Streaming)
	if err != nil {
		return err
	}
	for _, chunk := range chunks {
		if err := f.to.event(api.Event{Data: chunk}); err != nil {
			return err
		}
	}
	f.finish(http.StatusOK)
	return f.to.event(doneEvent)
}
