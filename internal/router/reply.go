package router

import (
	"context"
	"errors"
	"io"
	"net/http"

	"baton/internal/api"
	"baton/internal/router/dialect"
)

// reply is a generation worker's answer that has begun well, and of which the client has seen nothing.
type reply struct {
	leg      *leg
	response *response
	whole    []byte           // unstreamed
	events   *api.EventReader // streamed
	first    api.Event
}

// awaitReply reads a whole answer, or a stream's first chunk. A status of 200
// alone says little: TensorRT-LLM sends it before any work is done.
func awaitReply(l *leg, from *response, streamed bool) (_ *reply, err error) {
	r := &reply{leg: l, response: from}
	if streamed {
		r.events = api.NewEventReader(from)
		for err == nil && len(r.first.Data) == 0 { // a keep-alive is no reason to promise a 200
			r.first, err = r.next()
		}
	} else {
		r.whole, err = from.forClient()
	}
	if err != nil {
		from.close()
		return nil, err
	}
	return r, nil
}

// next returns whole events only, so that an error event can follow any of them.
func (r *reply) next() (api.Event, error) {
	event, err := r.events.Next()
	switch {
	case errors.Is(err, io.EOF):
		return event, r.leg.worker.failed(errors.New("its stream ended before " + api.Done))
	case err != nil:
		return event, r.response.explain(err)
	case dialect.IsErrorEvent(event.Data):
		return event, r.leg.worker.failed(errors.New(dialect.ParseError(http.StatusBadGateway, event.Data).Message))
	case dialect.MayHaveInternals(event.Data):
		chunk, err := dialect.ForClient(event.Data)
		if err != nil {
			return event, r.leg.worker.failed(err)
		}
		return api.Event{Data: chunk}, nil
	}
	return event, nil
}

// handOver is empty unless the worker is Baton's, and was to fetch a hold.
func (r *reply) handOver() string { return r.response.header.Get(api.HandOverHeader) }

func (r *reply) close(ctx context.Context, err error) {
	r.response.close()
	r.leg.end(ctx, true, err)
}
