package router

import (
	"net/http"
	"sync"
	"time"

	"baton/internal/api"
	"baton/internal/router/admission"
	"baton/internal/telemetry"
	"baton/internal/telemetry/tracing"
)

// exchange is one client's request, which has a flow for each of its prompts.
type exchange struct {
	entry             api.Entry
	endpoint          api.Endpoint
	arrival, admitted time.Time
	span              tracing.Span
	// wantsTiming says that the client asked for Server-Timing, and may have it.
	wantsTiming bool
	pass        *admission.Pass // nil for a trial, which waits for no turn
	passage     *passage        // nil unless the router does not interpret the route

	mu                             sync.Mutex
	promptTokens, completionTokens int
	timing                         timing // of the first prompt
}

func (r *router) newExchange(endpoint api.Endpoint, header http.Header) *exchange {
	x := &exchange{arrival: time.Now(), entry: api.NewEntry(endpoint), endpoint: endpoint}
	x.span = r.tracer.Start(header, "POST "+string(endpoint), x.arrival)
	x.wantsTiming = r.cfg.ReturnsPerfMetrics() && header.Get(telemetry.ReturnMetricsHeader) == "1"
	return x
}

// record is what is known of every prompt of x, given its path.
func (x *exchange) record(path telemetry.Path, status int) telemetry.Request {
	return telemetry.Request{
		ID: x.entry.ID, TraceID: x.span.TraceID(), Start: x.arrival.Round(0).UTC(), Endpoint: string(x.endpoint),
		Streamed: path.Streamed, Status: status, Stages: path.Breakdown(),
		TTFT: telemetry.Milliseconds(path.End.Sub(x.arrival)), Total: telemetry.Milliseconds(time.Since(x.arrival)),
	}
}

func (x *exchange) countTokens(record telemetry.Request) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.promptTokens += record.PromptTokens
	x.completionTokens += record.CompletionTokens
}

// end must follow the end of every flow.
func (r *router) end(x *exchange, status int) {
	now := time.Now()
	x.span.End(now, tracing.Outcome{RequestID: x.entry.ID, Status: status, PromptTokens: x.promptTokens, CompletionTokens: x.completionTokens})
	r.log.Debug("request ended", "request_id", x.entry.ID, "status", status, "duration", now.Sub(x.arrival))
}
