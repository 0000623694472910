package router

import (
	"context"
	"errors"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"baton/internal/access"
	"baton/internal/api"
	"baton/internal/api/translate"
	"baton/internal/config"
	"baton/internal/router/dialect"
	"baton/internal/router/failover"
	"baton/internal/router/placement"
	"baton/internal/telemetry"
)

// passedPaths take JSON, which one generation worker answers by itself. They are listed because
// workers have other routes too, which load weights or stop the engine, and no client may reach those.
var passedPaths = []string{
	"/v1/embeddings", "/v2/embed", "/encode", "/pooling", "/classify", "/v1/classify",
	"/score", "/v1/score", "/rerank", "/v1/rerank", "/v2/rerank",
	"/tokenize", "/detokenize", "/v1/tokenize", "/v1/detokenize", "/v1/messages/count_tokens",
}

// mountPassThrough leaves out POST /v1/responses and /v1/messages: see translates.
func (r *router) mountPassThrough(mux *api.Mux) {
	pass := r.route(r.passThrough)
	for _, path := range passedPaths {
		mux.Route(access.Client, http.MethodPost, path, pass)
	}
	if r.cfg.Dialect != config.DialectTRTLLM {
		mux.Route(access.Client, http.MethodGet, "/v1/responses/{id}", pass)
		mux.Route(access.Client, http.MethodPost, "/v1/responses/{id}/cancel", pass)
	}
}

// translates reports whether the router must make a chat of a request to /v1/responses or /v1/messages.
// A chat is disaggregated, as suits Baton's workers, and SGLang's generation workers serve nothing else.
func (r *router) translates() bool {
	v := r.view()
	return !v.hasForeign || r.rules.Together && len(v.Context) > 0
}

// passage is what a flow needs of a request whose route the router does not interpret.
type passage struct {
	method, path, query string
	// names says that the path names a stored response, and so needs no body.
	names bool
	to    *api.Responder
}

// responseID keeps a client from reaching another path through that of a response.
var responseID = regexp.MustCompile(`^[\w-]{0,256}$`)

// passThrough has one generation worker answer a request, less any hand-over fields.
func (r *router) passThrough(to *api.Responder, received *http.Request) error {
	id := received.PathValue("id")
	if !responseID.MatchString(id) {
		return api.Errorf(http.StatusNotFound, "no response has such an id")
	}
	// Records get the route and not the path: any client may read them, and an id is the key to its response.
	_, route, _ := strings.Cut(received.Pattern, " ")
	x := r.newExchange(api.Endpoint(route), received.Header)
	x.passage = &passage{method: received.Method, path: received.URL.Path, query: received.URL.RawQuery, names: id != "", to: to}
	if received.Method == http.MethodHead {
		x.passage.method = http.MethodGet
	}
	err := r.serveExchange(x, to, received)
	if err != nil && to.Committed() {
		to.QueueRaw([]byte("event: error\n")) // the events of these routes have names
	}
	return err
}

// passed is a worker's whole answer to a passage.
type passed struct {
	status int
	header http.Header
	body   []byte
}

// pass asks one worker. A stored response is known only to the worker that made it, and routers
// keep no state, so for a request that refers to one, each is asked until one does not answer 404.
func (f *flow) pass(ctx context.Context) error {
	f.way = telemetry.FlowAggregated
	seeks := f.exchange.passage.names || f.request.Endpoint == translate.ResponsesPath && dialect.IsSet(f.request.Body.Raw("previous_response_id"))
	var latest *passed
	for asked := map[string]bool{}; latest == nil || seeks && latest.status == http.StatusNotFound; {
		l, err := f.pick(ctx, placement.Generation, func(fleet failover.Fleet) ([]failover.Worker, error) {
			offered, err := f.course.Generations(fleet, nil)
			return slices.DeleteFunc(slices.Clone(offered), func(w failover.Worker) bool { return asked[w.Address] }), err
		})
		if errors.Is(err, errNoPair) {
			break
		} else if err != nil {
			return err
		}
		asked[l.worker.address] = true
		if latest, err = f.passTo(ctx, l); latest == nil {
			return err
		}
	}
	f.noteReply(f.generation)
	f.finish(latest.status)
	f.router.metrics.responses.Inc()
	f.exchange.pass.End() // the workers are done with it
	return f.exchange.passage.to.AnswerAs(latest.status, latest.header.Get("Content-Type"), latest.body)
}

// passTo relays a stream at once, and then returns nil. A refusal keeps its bytes, since each API has its own shape for one.
func (f *flow) passTo(ctx context.Context, l *leg) (_ *passed, err error) {
	if err := f.begin(ctx, l); err != nil {
		return nil, err
	}
	defer func() { l.end(ctx, false, err) }()
	m := f.post(dialect.Call{Body: f.request.Body})
	m.method, m.path, m.query = f.exchange.passage.method, f.exchange.passage.path, f.exchange.passage.query
	f.exchange.span.Inject(m.header)
	from, err := f.router.client.open(ctx, l.worker, m)
	if err != nil {
		return nil, err
	}
	defer from.close()
	if from.code == http.StatusOK && strings.HasPrefix(from.header.Get("Content-Type"), "text/event-stream") {
		return nil, f.passEvents(l, from)
	}
	body, err := from.readAll()
	if err != nil {
		return nil, err
	}
	if from.code/100 != 2 {
		if failure := l.worker.answered(dialect.ParseError(from.code, body)); !isRefusal(failure) {
			return nil, failure
		}
	}
	l.answered(from.header)
	l.usage.Update(body)
	return &passed{from.code, from.header, body}, nil
}

// passEvents takes a stream that its worker has closed in good order as complete, since not all end with [DONE].
func (f *flow) passEvents(l *leg, from *response) error {
	for events := api.NewEventReader(from); ; {
		event, err := events.Next()
		switch {
		case errors.Is(err, io.EOF) && f.course.Begun():
			return nil
		case err != nil:
			return from.explain(err)
		case !f.course.Begun():
			f.request.Streaming.Enabled = true
			l.answered(from.header)
			f.noteReply(l)
			f.dropPrompt()
			f.course.Delivered(l.seen, 0)
		}
		if err := f.to.event(event); err != nil {
			return err
		}
	}
}
