package api

import (
	"bufio"
	"bytes"
	"io"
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
	scanner *bufio.Scanner
	buffer  *eventBuffer // the first that the scanner uses
	ahead   int          // the length of the next event, if all of it has arrived
}

type eventBuffer [4 << 10]byte

var eventBuffers = sync.Pool{New: func() any { return new(eventBuffer) }}

// NewEventReader reads events of up to MaxBodyBytes from r.
func NewEventReader(r io.Reader) *EventReader {
	events := &EventReader{scanner: bufio.NewScanner(r), buffer: eventBuffers.Get().(*eventBuffer)}
	events.scanner.Buffer(events.buffer[:], MaxBodyBytes)
	events.scanner.Split(events.split)
	return events
}

// Release lets another reader have r's memory. It is optional, and ends the use of r and its events.
func (r *EventReader) Release() {
	if r.buffer != nil {
		eventBuffers.Put(r.buffer)
	}
	*r = EventReader{}
}

// Next returns io.EOF at the end of the stream, and drops an event that was cut short.
func (r *EventReader) Next() (Event, error) {
	if !r.scanner.Scan() {
		if err := r.scanner.Err(); err != nil {
			return Event{}, err
		}
		return Event{}, io.EOF
	}
	raw := r.scanner.Bytes()
	return Event{Raw: raw, Data: eventData(raw), Followed: r.ahead > 0}, nil
}

func (r *EventReader) split(buffered []byte, _ bool) (int, []byte, error) {
	end := r.ahead
	if end == 0 {
		if end = eventLength(buffered); end == 0 {
			return 0, nil, nil
		}
	}
	r.ahead = eventLength(buffered[end:])
	return end, buffered[:end], nil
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
