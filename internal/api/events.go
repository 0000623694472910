package api

import (
	"bytes"
	"fmt"
	"io"
	"slices"
	"sync"
)

// Done is the data of the event that ends a complete stream.
const Done = "[DONE]"

const eventStreamType = "text/event-stream"

// Event is one server-sent event. Its bytes are valid until the next is read.
type Event struct {
	Raw  []byte // as received, with the blank line that ends it
	Data []byte // its data lines, joined; empty for a comment
	// Followed says that the next event has arrived too. A relay can then send both in one write.
	Followed bool
}

// EventReader cuts a stream into whole events. Lines may end in LF or CRLF.
type EventReader struct {
	from io.Reader
	err  error // of the latest read

	unread   []byte // has arrived beyond the latest event
	ahead    int    // the length of the next event, if all of it has arrived
	lastRead int
	// A stream that brings one short event at a time waits in small. Others borrow large.
	small [512]byte
	large *eventBuffer
}

type eventBuffer [4 << 10]byte

var eventBuffers = sync.Pool{New: func() any { return new(eventBuffer) }}

// NewEventReader reads events of up to MaxBodyBytes from r.
func NewEventReader(r io.Reader) *EventReader { return &EventReader{from: r, lastRead: -1} }

// Next returns io.EOF at the end of the stream, and drops an event that was cut short.
func (r *EventReader) Next() (Event, error) {
	for r.ahead == 0 {
		if r.err != nil {
			return Event{}, r.err
		}
		r.readMore()
		r.ahead = eventLength(r.unread)
	}
	raw := r.unread[:r.ahead:r.ahead]
	r.unread = r.unread[r.ahead:]
	r.ahead = eventLength(r.unread)
	return Event{Raw: raw, Data: eventData(raw), Followed: r.ahead > 0}, nil
}

func (r *EventReader) readMore() {
	switch held := len(r.unread); {
	case held >= MaxBodyBytes:
		r.err = fmt.Errorf("an event is over %d MiB", MaxBodyBytes>>20)
		return
	case held == 0 && r.lastRead >= 0 && r.lastRead < len(r.small):
		r.Release()
		r.unread = r.small[:0]
	case held < len(eventBuffer{}):
		if r.large == nil {
			r.large = eventBuffers.Get().(*eventBuffer)
		}
		r.unread = append(r.large[:0], r.unread...)
	case held == cap(r.unread):
		r.unread = slices.Grow(r.unread, min(held, MaxBodyBytes-held))
	}
	r.lastRead, r.err = r.from.Read(r.unread[len(r.unread):cap(r.unread)])
	r.unread = r.unread[:len(r.unread)+r.lastRead]
}

// Release lets another reader have r's memory. It is optional, and ends the life of r's events.
func (r *EventReader) Release() {
	if r.large != nil {
		eventBuffers.Put(r.large)
	}
	r.large, r.unread, r.ahead = nil, nil, 0
}

// eventLength is that of the first event, or 0 if it is not whole.
func eventLength(buffered []byte) (end int) {
	for line := range bytes.Lines(buffered) {
		end += len(line)
		if string(line) == "\n" || string(line) == "\r\n" {
			return end
		}
	}
	return 0
}

func eventData(raw []byte) []byte {
	parts := make([][]byte, 0, 1) // stays off the heap
	for line := range bytes.Lines(raw) {
		if value, ok := bytes.CutPrefix(line, []byte("data:")); ok {
			parts = append(parts, bytes.TrimPrefix(bytes.TrimRight(value, "\r\n"), []byte(" ")))
		}
	}
	if len(parts) == 1 {
		return parts[0]
	}
	return bytes.Join(parts, []byte("\n"))
}
