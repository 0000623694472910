package router

import (
	"bytes"
	"errors"
	"io"
	"net/http"

	"baton/internal/api"
	"baton/internal/router/dialect"
)

// relayStream passes on whole events only, so that an error event can follow any of them.
func (f *flow) relayStream(from *response) error {
	events := api.NewEventReader(from)
	for {
		event, err := events.Next()
		if errors.Is(err, io.EOF) {
			return from.worker.failed(errors.New("its stream ended before " + api.Done))
		}
		if err != nil {
			return from.explain(err)
		}
		if len(event.Data) == 0 && !f.to.Committed() {
			continue // a keep-alive is no reason to promise a 200
		}
		if err := f.queue(event); err != nil {
			return from.worker.failed(err)
		}
		if err := f.flush(); err != nil || string(event.Data) == api.Done {
			return err
		}
	}
}

func (f *flow) queue(event api.Event) error {
	switch {
	case dialect.IsErrorEvent(event.Data):
		return errors.New(dialect.ParseError(http.StatusBadGateway, event.Data).Message)
	case dialect.MayHaveInternals(event.Data):
		chunk, err := dialect.ForClient(event.Data)
		if err != nil {
			return err
		}
		f.to.Queue(bytes.ReplaceAll(chunk, []byte("\n"), nil)) // in JSON, a raw line break is only spacing
	default:
		f.to.QueueRaw(event.Raw)
	}
	return nil
}

// answerFromContext serves a request that its first token ended.
func (f *flow) answerFromContext(answer *dialect.ContextAnswer) error {
	if !f.request.Streaming.Enabled {
		body, err := answer.Body()
		if err != nil {
			return err
		}
		return f.answer(body)
	}
	reply, out, usage := answer.Parts(f.request.Endpoint)
	chunks := api.NewChunks(f.to, reply, f.request.Streaming)
	if err := errors.Join(chunks.Add(out, usage), chunks.End(usage)); err != nil {
		return err
	}
	return f.flush()
}

func (f *flow) answer(body []byte) error {
	f.router.metrics.responses.Inc()
	return f.to.AnswerRaw(body)
}

func (f *flow) flush() error {
	if !f.to.Committed() {
		f.router.metrics.responses.Inc()
	}
	return f.to.Flush()
}
