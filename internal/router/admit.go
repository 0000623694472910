package router

import (
	"context"
	"net/http"
	"slices"

	"baton/internal/api"
	"baton/internal/router/dialect"
	"baton/internal/router/placement"
)

// serve checks a client's request, and runs a flow for each of its prompts.
func (r *router) serve(endpoint api.Endpoint, to *api.Responder, received *http.Request) error {
	defer r.track(received)()
	entry := api.NewEntry(endpoint)
	request, err := r.admit(endpoint, received)
	if err != nil {
		r.metrics.invalid.Inc()
		return err
	}
	r.metrics.countRequest(request.Streaming.Enabled)

	run := func(ctx context.Context, index int, to sink) error { return r.runFlow(ctx, request, index, entry, to) }
	ctx, out := received.Context(), output{to, r.metrics}
	if request.Prompts() == 1 {
		err = run(ctx, 0, out)
	} else {
		err = runList(ctx, request, out, run)
	}
	if err != nil {
		r.metrics.countFailure(api.AsError(ctx, err))
	}
	return err
}

func (r *router) runFlow(ctx context.Context, request *dialect.Request, index int, entry api.Entry, to sink) error {
	prompt, err := request.Prompt(index)
	if err != nil {
		return err
	}
	f := &flow{router: r, request: request, prompt: prompt, entry: entry, to: to, placement: placement.Request{
		Endpoint: request.Endpoint, Body: prompt.Body(), Conversation: request.Conversation, Entered: entry.Time,
	}}
	return f.run(ctx)
}

func (r *router) admit(endpoint api.Endpoint, received *http.Request) (*dialect.Request, error) {
	body, err := api.ReadBody(received)
	if err != nil {
		return nil, err
	}
	request, err := dialect.ParseRequest(endpoint, received.Header, body)
	if err != nil {
		return nil, err
	}
	if field := request.TemplateField(); field != "" && !r.cfg.AllowRequestChatTemplate {
		return nil, api.Invalid(field, "a request may bring its own template only if the router's file sets allow_request_chat_template: leave it out")
	}
	for _, w := range r.workers() {
		if announced := w.announced.Load(); announced != nil {
			if err := request.CheckListedIDs(announced.vocabulary); err != nil {
				return nil, err
			}
			break // workers that can hand over have one vocabulary
		}
	}
	isForeign := func(w *worker) bool { return !w.isBaton.Load() }
	if field := request.SamplingField(); field != "" && len(r.context.workers) > 0 && slices.ContainsFunc(r.workers(), isForeign) {
		return nil, api.Invalid(field, "above 1 needs use_beam_search, since TensorRT-LLM's workers hand over only one sequence: send a request for each choice")
	}
	return request, nil
}
