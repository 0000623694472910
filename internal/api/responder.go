package api

import (
	"bytes"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"net/http"
	"strconv"
	"sync"
	"time"
)

// Responder sends one response: whole, or as server-sent events. It sends the
// status only with the first event, so a failure until then is an HTTP error.
type Responder struct {
	w         http.ResponseWriter
	queued    *bytes.Buffer // nil while no event is queued
	committed bool
}

// NewResponder writes nothing to w yet.
func NewResponder(w http.ResponseWriter) *Responder { return &Responder{w: w} }

// Header is the response's header, which may change until something is sent.
func (r *Responder) Header() http.Header { return r.w.Header() }

// Committed reports whether the status has been sent.
func (r *Responder) Committed() bool { return r.committed }

// Pending reports whether events are queued.
func (r *Responder) Pending() bool { return r.queued != nil }

// Answer sends v as the whole response, in place of a stream.
func (r *Responder) Answer(v any) error {
	body, err := marshal(v)
	if err != nil {
		return err
	}
	return r.AnswerRaw(body)
}

// AnswerRaw is Answer for a body that is JSON already.
func (r *Responder) AnswerRaw(body []byte) error {
	r.committed = true
	return writeBody(r.w, http.StatusOK, body)
}

// AnswerText sends a line of plain text as the whole response.
func (r *Responder) AnswerText(line string) error {
	r.committed = true
	r.Header().Set("Content-Type", "text/plain; charset=utf-8")
	return send(r.w, []byte(line+"\n"))
}

// AnswerEmpty sends a status with no body.
func (r *Responder) AnswerEmpty(status int) {
	r.committed = true
	r.w.WriteHeader(status)
}

// Processing sends the interim status 102, which leaves the response itself open.
func (r *Responder) Processing() {
	_ = http.NewResponseController(r.w).SetWriteDeadline(time.Now().Add(writeTimeout)) // on failure, so will the answer
	r.w.WriteHeader(http.StatusProcessing)
}

// queues are lent to streams only from an event until its write, since most streams are waiting.
var queues = sync.Pool{New: func() any { return new(bytes.Buffer) }}

func (r *Responder) queue() *bytes.Buffer {
	if r.queued == nil {
		r.queued = queues.Get().(*bytes.Buffer)
	}
	return r.queued
}

// Queue adds an event whose data is one line.
func (r *Responder) Queue(data []byte) {
	queue := r.queue()
	queue.WriteString("data: ")
	queue.Write(data)
	queue.WriteString("\n\n")
}

// QueueRaw adds an event as it came from an EventReader.
func (r *Responder) QueueRaw(event []byte) {
	if len(event) > 0 {
		r.queue().Write(event)
	}
}

// Flush sends the queued events at once.
func (r *Responder) Flush() error { return r.flushBy(send) }

// FlushOnReturn is Flush for a handler that is about to return: the events may then share a write with the response's end.
func (r *Responder) FlushOnReturn() error { return r.flushBy(write) }

func (r *Responder) flushBy(put func(http.ResponseWriter, []byte) error) error {
	const keptBytes = 64 << 10
	events := r.queued
	if events == nil {
		return nil
	}
	if r.queued = nil; !r.committed {
		r.committed = true
		r.Header().Set("Content-Type", eventStreamType)
		r.Header().Set("Cache-Control", "no-cache")
	}
	err := put(r.w, events.Bytes())
	if events.Reset(); events.Cap() <= keptBytes {
		queues.Put(events)
	}
	return err
}

// Fail ends the response: with e's status if that is still possible, or else
// with an error event and no [DONE], so that a cut stream never looks complete.
func (r *Responder) Fail(e *Error) {
	if !r.committed {
		WriteError(r.w, e)
		return
	}
	if data, err := marshal(e.wire()); err == nil && r.Header().Get("Content-Type") == eventStreamType {
		r.Queue(data)
		_ = r.Flush() // if the client has gone, nobody is left to tell
	}
}

// WriteJSON sends v as a whole response.
func WriteJSON(w http.ResponseWriter, status int, v any) error {
	body, err := marshal(v)
	if err != nil {
		return err
	}
	return writeBody(w, status, body)
}

func writeBody(w http.ResponseWriter, status int, body []byte) error {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Content-Length", strconv.Itoa(len(body)))
	w.WriteHeader(status)
	return send(w, body)
}

func send(w http.ResponseWriter, data []byte) error {
	if write(w, data) != nil || http.NewResponseController(w).Flush() != nil {
		return errClientGone
	}
	return nil
}

// write gives each write its own deadline, so a stream may last any time while a
// client that stops reading is dropped.
func write(w http.ResponseWriter, data []byte) error {
	if err := http.NewResponseController(w).SetWriteDeadline(time.Now().Add(writeTimeout)); err != nil {
		return errClientGone
	}
	if _, err := w.Write(data); err != nil {
		return errClientGone
	}
	return nil
}

// marshal mends invalid UTF-8, which file names and other servers' messages may hold.
func marshal(v any) ([]byte, error) {
	data, err := json.Marshal(v, jsontext.AllowInvalidUTF8(true))
	if err != nil {
		return nil, fmt.Errorf("encode the response: %w", err)
	}
	return data, nil
}
