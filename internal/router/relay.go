package router

import (
	"context"
	"net/http"
	"time"

	"baton/internal/api"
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
	if !f.request.Streaming.Enabled {
		return f.deliverAnswer(from.leg, from.whole)
	}
	f.noteReply(from.leg)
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
