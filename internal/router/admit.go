package router

import (
	"context"
	"net/http"
	"time"

	"baton/internal/api"
	"baton/internal/config"
	"baton/internal/router/admission"
	"baton/internal/router/dialect"
	"baton/internal/router/failover"
	"baton/internal/router/placement"
	"baton/internal/telemetry"
)

// serve checks a client's request, waits for its turn, and runs a flow for each of its parts.
func (r *router) serve(endpoint api.Endpoint, to *api.Responder, received *http.Request) error {
	return r.serveExchange(r.newExchange(endpoint, received.Header), to, received)
}

func (r *router) serveExchange(x *exchange, to *api.Responder, received *http.Request) (err error) {
	defer r.live.track(received)()
	ctx := received.Context()
	defer func() { r.end(x, statusOf(ctx, err)) }()
	to.Header().Set(api.RequestIDHeader, x.entry.ID)
	request, err := r.admit(x, received)
	if x.admitted = time.Now(); err != nil {
		r.records.Add(x.record(telemetry.Path{Arrival: x.arrival, End: x.admitted}, statusOf(ctx, err)))
		return err
	}
	defer x.pass.End()
	r.metrics.countRequest(request.Streaming.Enabled, x.admitted.Sub(x.arrival))

	run := func(ctx context.Context, part int, to sink) error { return r.runFlow(ctx, request, part, x, to) }
	out := r.newOutput(to, x)
	if request.Parts() == 1 {
		err = run(ctx, 0, out)
	} else {
		err = runList(ctx, request, out, run)
	}
	if err != nil {
		r.metrics.countFailure(api.AsError(ctx, err))
	} else if x.wantsTiming && request.Streaming.Enabled {
		x.sendClosingEvent(to)
	}
	return err
}

func statusOf(ctx context.Context, err error) int {
	if err == nil {
		return http.StatusOK
	}
	return api.AsError(ctx, err).Status
}

func (r *router) runFlow(ctx context.Context, request *dialect.Request, part int, x *exchange, to sink) (err error) {
	f := &flow{router: r, exchange: x, request: request, part: part, prompt: request.Part(part), entry: x.entry, to: to}
	f.index, _ = request.PromptOf(part)
	f.course = failover.Course{MaxRetries: r.cfg.MaxRetries, NoRetry: r.cfg.NoRetry, Standalone: r.rules.Standalone}
	f.entry.Resumable = request.Streaming.Enabled && !r.cfg.NoRetry && !r.cfg.BenchmarkGenOnly
	defer func() { f.finish(statusOf(ctx, err)) }()
	f.placement = placement.Request{Endpoint: request.Endpoint, Object: f.prompt.Lead(), Conversation: request.Conversation, Entered: x.entry.Time}
	return f.run(ctx)
}

// admit gives x its pass. Under overload most requests are refused, so that costs as little as can be.
func (r *router) admit(x *exchange, received *http.Request) (request *dialect.Request, err error) {
	body, err := api.ReadBody(received)
	if err == nil && r.gate.Refuses(func() float64 { return dialect.PeekPriority(r.rules, body) }) {
		return nil, r.refuse(admission.QueueFull)
	}
	if err == nil {
		request, err = r.check(x, received.Header, body)
	}
	if err != nil {
		r.metrics.invalid.Inc()
		return nil, err
	}
	x.pass, err = r.enqueue(received.Context(), request)
	return request, err
}

func (r *router) check(x *exchange, header http.Header, body []byte) (*dialect.Request, error) {
	if x.passage != nil && x.passage.names && len(body) == 0 {
		return &dialect.Request{Endpoint: x.endpoint, Priority: api.DefaultPriority}, nil
	}
	request, err := dialect.ParseRequest(r.rules, x.endpoint, header, body)
	if err != nil {
		return nil, err
	}
	if field := request.TemplateField(); field != "" && !r.cfg.AllowRequestChatTemplate {
		return nil, api.Invalid(field, "a request may bring its own template only if the router's file sets allow_request_chat_template: leave it out")
	}
	if x.passage != nil {
		return request, nil
	}
	v := r.view()
	if err := r.dialect.Prepare(request, len(v.Context) > 0); err != nil {
		return nil, err
	}
	if v.vocabulary > 0 {
		if err := request.CheckListedIDs(v.vocabulary); err != nil {
			return nil, err
		}
	}
	if field := request.SamplingField(); field != "" && len(v.Context) > 0 && v.hasForeign && r.cfg.Dialect == config.DialectTRTLLM {
		return nil, api.Invalid(field, "above 1 needs use_beam_search, since TensorRT-LLM's workers hand over only one sequence: send a request for each choice")
	}
	return request, nil
}
