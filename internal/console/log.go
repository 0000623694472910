package console

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"strings"
	"sync"
	"time"
)

// NewLogHandler returns a handler that writes each record as one line for
// people: "15:04:05.000 INFO  ready url=http://localhost:8000".
func NewLogHandler(w io.Writer, level slog.Leveler) slog.Handler {
	out := &lineWriter{w: w}
	attrs := slog.NewTextHandler(out, &slog.HandlerOptions{Level: level, ReplaceAttr: dropLevelAndMessage})
	return logHandler{attrs: attrs, out: out}
}

// NewJSONLogHandler returns a handler that writes each record as one line of JSON.
// Durations are text with a unit, as in the other format.
func NewJSONLogHandler(w io.Writer, level slog.Leveler) slog.Handler {
	return slog.NewJSONHandler(w, &slog.HandlerOptions{Level: level, ReplaceAttr: durationAsText})
}

func durationAsText(_ []string, a slog.Attr) slog.Attr {
	if a.Value.Kind() == slog.KindDuration {
		return slog.String(a.Key, a.Value.String())
	}
	return a
}

// logHandler writes a line's head itself, and leaves the attributes, with their
// quoting and groups, to slog's text handler.
type logHandler struct {
	attrs slog.Handler
	out   *lineWriter
}

// headless marks the level and the message of the record that carries only
// attributes, so that attributes named "level" or "msg" are kept.
const (
	headlessLevel   = slog.Level(-1 << 20)
	headlessMessage = "\x00"
)

func dropLevelAndMessage(_ []string, a slog.Attr) slog.Attr {
	if a.Equal(slog.Any(slog.LevelKey, headlessLevel)) || a.Equal(slog.String(slog.MessageKey, headlessMessage)) {
		return slog.Attr{}
	}
	return a
}

func (h logHandler) Enabled(ctx context.Context, level slog.Level) bool {
	return h.attrs.Enabled(ctx, level)
}

func (h logHandler) Handle(ctx context.Context, r slog.Record) error {
	h.out.mu.Lock()
	defer h.out.mu.Unlock()
	h.out.head = fmt.Sprintf("%s %-5s %s", r.Time.Format("15:04:05.000"), r.Level, lineBreaks.Replace(r.Message))
	r.Time, r.Level, r.Message = time.Time{}, headlessLevel, headlessMessage
	return h.attrs.Handle(ctx, r)
}

var lineBreaks = strings.NewReplacer("\n", `\n`, "\r", `\r`)

func (h logHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return logHandler{attrs: h.attrs.WithAttrs(attrs), out: h.out}
}

func (h logHandler) WithGroup(name string) slog.Handler {
	return logHandler{attrs: h.attrs.WithGroup(name), out: h.out}
}

// lineWriter puts the head before a record's attributes, in one write.
type lineWriter struct {
	mu   sync.Mutex
	w    io.Writer
	head string
}

func (l *lineWriter) Write(attrs []byte) (int, error) {
	line := strings.TrimRight(l.head+" "+string(attrs), " \n") + "\n"
	_, err := io.WriteString(l.w, line)
	return len(attrs), err
}
