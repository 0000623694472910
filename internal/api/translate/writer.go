package translate

import (
	"bytes"
	"cmp"
	"fmt"
	"net/http"

	"github.com/tidwall/gjson"

	"baton/internal/api"
)

// writer is the http.ResponseWriter that the chat handler sees. It passes on each event
// as it comes, and keeps any other reply until the handler has returned.
type writer struct {
	client  http.ResponseWriter
	path    string
	format  format
	origins origins
	streams bool

	status   int
	received []byte
	answer   answer
	stream   stream
	// begun and ended concern the client's stream.
	begun, ended bool
}

func (w *writer) Header() http.Header { return w.client.Header() }

// Unwrap lets an http.ResponseController set deadlines.
func (w *writer) Unwrap() http.ResponseWriter { return w.client }

// FlushError does nothing, since Write sends all that can be sent.
func (w *writer) FlushError() error { return nil }

func (w *writer) WriteHeader(status int) {
	if status >= http.StatusOK {
		w.status = cmp.Or(w.status, status)
	}
}

func (w *writer) Write(data []byte) (int, error) {
	w.WriteHeader(http.StatusOK)
	w.received = append(w.received, data...)
	if !w.streams || w.status != http.StatusOK {
		return len(data), nil
	}
	end := bytes.LastIndexByte(w.received, '\n') + 1
	for line := range bytes.Lines(w.received[:end]) {
		if event, isData := bytes.CutPrefix(line, []byte("data:")); isData && !w.ended {
			w.take(bytes.TrimSpace(event))
		}
	}
	w.received = append(w.received[:0], w.received[end:]...)
	return len(data), w.stream.flush()
}

// take reads one event of the chat's stream, whose data is always one line.
func (w *writer) take(data []byte) {
	a, chunk := &w.answer, gjson.ParseBytes(data)
	if chunk.Get("error").Exists() {
		w.fail(w.failure(chunk, http.StatusInternalServerError))
		return
	}
	pieces := a.read(chunk)
	if !w.begun {
		w.begun = true
		w.format.begin(&w.stream, a)
	}
	for _, p := range pieces {
		if a.begins(p) {
			w.closePart()
			a.begin(p)
			w.format.open(&w.stream, a)
		}
		if a.last().text.WriteString(p.text); p.text != "" {
			w.format.add(&w.stream, a, p.text)
		}
	}
	if w.ended = string(data) == api.Done; w.ended {
		w.closePart()
		w.format.end(&w.stream, a)
	}
}

// closePart does not let a part pass for cut if the same chunk has another after it.
func (w *writer) closePart() {
	if a := w.answer; len(a.parts) > 0 {
		if !w.ended {
			a.finish = ""
		}
		w.format.close(&w.stream, &a)
	}
}

// finish sends what is left once the handler has returned.
func (w *writer) finish() {
	reply := gjson.ParseBytes(w.received)
	switch {
	case w.ended:
	case w.status > http.StatusOK:
		w.fail(w.failure(reply, w.status))
	case w.streams || !reply.IsObject():
		w.fail(api.Errorf(http.StatusBadGateway, "the answer broke off"))
	default:
		for _, p := range w.answer.read(reply) {
			w.answer.begin(p)
			w.answer.last().text.WriteString(p.text)
		}
		_ = api.WriteJSON(w.client, http.StatusOK, w.format.whole(&w.answer)) // fails only if the client has gone
	}
}

func (w *writer) fail(e *api.Error) {
	if w.ended = true; !w.begun {
		api.WriteErrorAt(w.path, w.client, e)
		return
	}
	w.format.fail(&w.stream, &w.answer, e)
	_ = w.stream.flush() // if the client has gone, nobody is left to tell
}

// failure reads an error in OpenAI's shape, beside which Baton's servers put a stream's status.
func (w *writer) failure(body gjson.Result, status int) *api.Error {
	if code := body.Get("code"); code.Type == gjson.Number && code.Num >= http.StatusBadRequest && code.Num < 600 {
		status = int(code.Num)
	}
	e := &api.Error{Status: status, Param: body.Get("error.param").Str, Code: body.Get("error.code").Str}
	e.Message = cmp.Or(body.Get("error.message").Str, body.Get("message").Str, http.StatusText(status))
	w.origins.blame(e)
	return e
}

// stream is the events that a client gets.
type stream struct {
	to   *api.Responder
	sent int
	err  error
}

// send queues an event, which has its name as its type too.
func (s *stream) send(name string, event object) {
	event["type"] = name
	s.sendAs(name, event)
}

func (s *stream) sendAs(name string, event any) {
	data, err := marshal(event)
	if s.err = cmp.Or(s.err, err); err == nil {
		s.to.QueueRaw(fmt.Appendf(nil, "event: %s\ndata: %s\n\n", name, data))
		s.sent++
	}
}

func (s *stream) flush() error { return cmp.Or(s.err, s.to.Flush()) }
