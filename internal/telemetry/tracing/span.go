package tracing

import (
	"context"
	"net/http"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"baton/internal/telemetry"
)

// Span is one request's stay in one process.
type Span struct {
	tracer trace.Tracer
	span   trace.Span
}

// Start continues the trace that header's traceparent names, or else begins one.
// The span may be started after the fact, since it is dated by arrival.
func (t *Tracer) Start(header http.Header, name string, arrival time.Time) Span {
	parent := propagation.TraceContext{}.Extract(context.Background(), propagation.HeaderCarrier(header))
	_, span := t.tracer.Start(parent, name, trace.WithTimestamp(arrival), trace.WithSpanKind(trace.SpanKindServer))
	return Span{t.tracer, span}
}

func (s Span) context() context.Context { return trace.ContextWithSpan(context.Background(), s.span) }

// Inject makes s the parent of whatever the request with this header causes. The zero Span adds nothing.
func (s Span) Inject(header http.Header) {
	propagation.TraceContext{}.Inject(s.context(), propagation.HeaderCarrier(header))
}

// TraceID is empty if the request is part of no trace.
func (s Span) TraceID() string {
	if id := s.span.SpanContext().TraceID(); id.IsValid() {
		return id.String()
	}
	return ""
}

// Part adds a span within s, unless one of its times was never reached.
func (s Span) Part(name string, start, end time.Time) {
	if s.span.IsRecording() && !start.IsZero() && end.After(start) {
		_, part := s.tracer.Start(s.context(), name, trace.WithTimestamp(start))
		part.End(trace.WithTimestamp(end))
	}
}

// Stages adds a span for each stretch of a request's way through a router.
func (s Span) Stages(path telemetry.Path) {
	if !s.span.IsRecording() {
		return
	}
	for _, interval := range path.Intervals() {
		s.Part(string(interval.Stage), interval.Start, interval.End)
	}
}

// Timeline adds a span for each stage that a request passed on a worker.
func (s Span) Timeline(t telemetry.Timeline) {
	s.Part("preprocess", t.ServerArrival, t.Arrival)
	if t.TransferStart.IsZero() {
		s.Part("queue", t.Arrival, t.FirstScheduled)
	} else {
		s.Part("wait_for_room", t.Arrival, t.TransferStart)
		s.Part("transfer", t.TransferStart, t.TransferEnd)
		s.Part("queue", t.TransferEnd, t.FirstScheduled)
	}
	s.Part("first_token", t.FirstScheduled, t.FirstToken)
	s.Part("decode", t.FirstToken, t.LastToken)
}

// Outcome is how a request ended. It has no place for a prompt, or a message that might quote one.
type Outcome struct {
	RequestID                      string
	Status                         int
	PromptTokens, CompletionTokens int
}

// End hands s to the exporter, and never waits for it.
func (s Span) End(at time.Time, o Outcome) {
	if !s.span.IsRecording() {
		return
	}
	s.span.SetAttributes(
		attribute.String("gen_ai.request.id", o.RequestID),
		attribute.Int("http.response.status_code", o.Status),
		attribute.Int("gen_ai.usage.prompt_tokens", o.PromptTokens),
		attribute.Int("gen_ai.usage.completion_tokens", o.CompletionTokens),
	)
	if o.Status >= http.StatusInternalServerError {
		s.span.SetStatus(codes.Error, http.StatusText(o.Status))
	}
	s.span.End(trace.WithTimestamp(at))
}
