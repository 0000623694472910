package router

import (
	"bytes"
	"time"

	"baton/internal/api"
)

// slowWrite is how long a client may leave a write waiting before its request loses
// its place among the admitted. It goes on, but keeps no other request in the queue.
const slowWrite = time.Second

// output is the sink that writes to the client.
type output struct {
	to       *api.Responder
	metrics  *metrics
	exchange *exchange
	slow     *time.Timer // runs during each write
}

func (r *router) newOutput(to *api.Responder, x *exchange) output {
	slow := time.AfterFunc(slowWrite, x.pass.End)
	slow.Stop()
	return output{to, r.metrics, x, slow}
}

func (o output) answer(body []byte) error {
	o.metrics.responses.Inc()
	if o.exchange.wantsTiming {
		for name, value := range o.exchange.timingHeaders() {
			o.to.Header().Set(name, value)
		}
	}
	o.exchange.pass.End() // the workers are done with it
	return o.to.AnswerRaw(body)
}

func (o output) event(event api.Event) error {
	switch o.queue(event); {
	case !event.Followed:
		return o.flush()
	case isDone(event):
		return o.send(o.to.FlushOnReturn)
	}
	return nil // a write costs more than all else that is done for an event
}

func (o output) queue(event api.Event) {
	if event.Raw != nil {
		o.to.QueueRaw(event.Raw)
	} else {
		o.to.Queue(bytes.ReplaceAll(event.Data, []byte("\n"), nil)) // in JSON, a raw line break is only spacing
	}
}

func (o output) flush() error {
	if !o.to.Pending() {
		return nil
	}
	return o.send(o.to.Flush)
}

func (o output) send(write func() error) error {
	if !o.to.Committed() {
		o.metrics.responses.Inc()
	}
	o.slow.Reset(slowWrite)
	defer o.slow.Stop()
	return write()
}
