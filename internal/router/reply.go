package router

import (
	"context"
	"errors"
	"io"
	"time"

	"baton/internal/api"
)

// reply is a generation worker's answer that has begun well, and of which the client has seen nothing.
type reply struct {
	leg      *leg
	response *response
	whole    []byte           // unstreamed
	events   *api.EventReader // streamed
	current  api.Event
	latest   time.Time // of the last chunk; zero before the first
	// awaitContext returns once the context leg has ended, which the first chunk need not wait for. It may be nil.
	awaitContext func()
}

// awaitReply reads a whole answer, or a stream's first chunk. A status of 200
// alone says little: TensorRT-LLM sends it before any work is done.
func awaitReply(l *leg, from *response, streamed bool) (_ *reply, err error) {
	r := &reply{leg: l, response: from}
	if streamed {
		r.events = api.NewEventReader(from)
		for err == nil && len(r.current.Data) == 0 { // a keep-alive is no reason to promise a 200
			r.current, err = r.next()
		}
	} else {
		r.whole, err = from.answer()
		l.usage.Update(r.whole)
	}
	if err != nil {
		from.close()
		return nil, err
	}
	l.answered(from.header)
	return r, nil
}

// next returns whole events only, so that an error event can follow any of them.
func (r *reply) next() (api.Event, error) {
	event, err := r.events.Next()
	switch {
	case errors.Is(err, io.EOF):
		failure := r.leg.worker.failed(errors.New("its stream ended before " + api.Done))
		failure.reset = true
		return event, failure
	case err != nil:
		return event, r.response.explain(err)
	case len(event.Data) > 0 && !isDone(event):
		if failure := r.leg.worker.checkChunk(event.Data); failure != nil {
			return event, failure
		}
		r.countChunk(event.Data)
	}
	return event, nil
}

// joinContext returns once no context leg is running.
func (r *reply) joinContext() {
	if r.awaitContext != nil {
		r.awaitContext()
		r.awaitContext = nil
	}
}

// countChunk times events, not reads, of which one may bring several events or a part of one.
func (r *reply) countChunk(chunk []byte) {
	now, calls := time.Now(), r.leg.calls
	if r.latest.IsZero() {
		calls.firstToken.Observe(now.Sub(r.leg.visit.Sent).Seconds())
	} else {
		calls.perToken.Observe(now.Sub(r.latest).Seconds())
	}
	r.latest = now
	r.leg.usage.Update(chunk)
}

// handOver is empty unless the worker is Baton's, and was to fetch a hold.
func (r *reply) handOver() string { return r.response.header.Get(api.HandOverHeader) }

func (r *reply) close(ctx context.Context, err error) {
	if r.response.close(); r.events != nil {
		r.events.Release()
	}
	r.leg.end(ctx, true, err)
}
