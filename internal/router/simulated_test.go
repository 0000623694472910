package router

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"baton/internal/api"
	"baton/internal/config"
	"baton/internal/router/dialect"
	"baton/internal/telemetry"
)

// protocol is a dialect, in one of its orders.
type protocol struct {
	name, dialect, owner string
	together             bool
}

var (
	vllmProtocol   = protocol{"vllm", config.DialectVLLM, "vllm", false}
	sglangProtocol = protocol{"sglang", config.DialectSGLang, "sglang", true}
	protocols      = []protocol{
		{"trtllm", config.DialectTRTLLM, "tensorrt_llm", false},
		{"trtllm, generation first", config.DialectTRTLLM, "tensorrt_llm", true},
		vllmProtocol, sglangProtocol,
	}
)

func inEachProtocol(t *testing.T, test func(*testing.T, protocol)) {
	t.Parallel()
	for _, p := range protocols {
		t.Run(p.name, func(t *testing.T) {
			t.Parallel()
			test(t, p)
		})
	}
}

// fleet is simulated workers of one engine. Their KV is the prompt's text: a generation worker
// answers with what it was handed, so a wrong pairing shows. A hold can be taken once.
type fleet struct {
	protocol
	t                   *testing.T
	context, generation []*simulated

	holds, rooms sync.Map // a ticket's prompt; a room's channel
	tickets      atomic.Int64
	handOvers    atomic.Int32
}

// simulated is one of those workers.
type simulated struct {
	*httptest.Server
	fleet  *fleet
	mode   string // as SGLang spells it
	active atomic.Int32
	// around, if set, stands in front of each POST.
	around atomic.Pointer[func(serve http.HandlerFunc) http.HandlerFunc]

	mu    sync.Mutex
	calls []call
}

const bootstrapPort = 9001

func newFleet(t *testing.T, p protocol, contexts, generations int) *fleet {
	f, mode := &fleet{protocol: p, t: t}, "null"
	for range contexts {
		f.context, mode = append(f.context, f.newWorker("prefill", "127.0.0.1:0")), "decode"
	}
	for range generations {
		f.generation = append(f.generation, f.newWorker(mode, "127.0.0.1:0"))
	}
	return f
}

// usesKey finds how many POSTs a connection has brought.
type usesKey struct{}

func (f *fleet) newWorker(mode, address string) *simulated {
	s, mux := &simulated{fleet: f, mode: mode}, http.NewServeMux()
	mux.HandleFunc("GET /health", func(http.ResponseWriter, *http.Request) {})
	mux.Handle("GET /v1/models", answering(http.StatusOK, `{"object":"list","data":[{"id":"m","object":"model","owned_by":"`+f.owner+`"}]}`))
	switch f.dialect {
	case config.DialectTRTLLM:
		mux.Handle("GET /server_info", answering(http.StatusOK, `{"disaggregated_params":{"ctx_info_endpoint":"simulated"}}`))
	case config.DialectSGLang:
		mux.Handle("GET /get_server_info", answering(http.StatusOK,
			fmt.Sprintf(`{"model_path":"m","served_model_name":"m","disaggregation_mode":%q,"disaggregation_bootstrap_port":%d}`, mode, bootstrapPort)))
	}
	mux.HandleFunc("POST /", s.post)
	mux.Handle("GET /", http.NotFoundHandler())
	listener, err := net.Listen("tcp", address)
	if err != nil {
		f.t.Fatal(err)
	}
	s.Server = &httptest.Server{Listener: listener, Config: &http.Server{Handler: mux, ConnContext: func(ctx context.Context, _ net.Conn) context.Context {
		return context.WithValue(ctx, usesKey{}, new(atomic.Int32))
	}}}
	s.Start()
	f.t.Cleanup(s.crash)
	return s
}

func (s *simulated) address() string { return s.Listener.Addr().String() }

func (s *simulated) crash() {
	_ = s.Listener.Close() // it may have crashed before
	s.CloseClientConnections()
	s.Close()
}

// intercept puts a fault in front of the worker. The fault may call serve.
func (s *simulated) intercept(around func(serve http.HandlerFunc) http.HandlerFunc) {
	s.around.Store(&around)
}

// replace has another handler take every POST.
func (s *simulated) replace(with http.HandlerFunc) {
	s.intercept(func(http.HandlerFunc) http.HandlerFunc { return with })
}

func (s *simulated) received() []call {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.calls
}

func (s *simulated) post(w http.ResponseWriter, r *http.Request) {
	s.active.Add(1)
	defer s.active.Add(-1)
	body := bodyOf(r)
	s.mu.Lock()
	s.calls = append(s.calls, call{body, r.Header})
	s.mu.Unlock()
	r.Body = io.NopCloser(strings.NewReader(body))
	serve := func(w http.ResponseWriter, r *http.Request) { s.serve(w, r, gjson.Parse(body)) }
	if around := s.around.Load(); around != nil {
		serve = (*around)(serve)
	}
	serve(w, r)
}

func (s *simulated) serve(w http.ResponseWriter, r *http.Request, body gjson.Result) {
	f, prompts := s.fleet, promptsIn(body)
	trtllm, vllm := body.Get("disaggregated_params"), body.Get("kv_transfer_params")
	rooms := body.Get("bootstrap_room").Array()
	if trtllm.Get("schedule_style").Int() == 1 {
		rooms = trtllm.Get("disagg_request_id").Array()
	}
	var ticket string
	switch {
	case len(rooms) > 0 && len(rooms) != len(prompts), f.dialect == config.DialectSGLang && (len(rooms) == 0) != (s.mode == "null"):
		answering(http.StatusBadRequest, `{"object":"error","message":"each prompt needs a bootstrap room"}`)(w, r)
		return
	case len(rooms) > 0:
		if !s.meet(r.Context(), rooms, prompts) {
			return
		}
	case trtllm.Get("request_type").Str == "context_only", vllm.Get("do_remote_decode").Bool():
		ticket = strconv.FormatInt(f.tickets.Add(1), 10)
		f.holds.Store(ticket, prompts[0])
	case trtllm.Exists(), vllm.Exists():
		kv, held := f.holds.LoadAndDelete(cmp.Or(trtllm.Get("ctx_request_id").Raw, vllm.Get("remote_request_id").Str))
		if !held || len(prompts) > 1 || body.Get("n").Int() > 1 {
			f.t.Errorf("freed blocks were read for %s", body.Raw)
			return
		}
		prompts[0] = kv.(string)
		f.handOvers.Add(1)
	}
	s.answer(w, r, body, prompts, ticket)
}

func promptsIn(body gjson.Result) (prompts []string) {
	written := body.Get("[prompt,text,input_ids,messages.0.content].0")
	if !dialect.IsBatch([]byte(written.Raw)) {
		return []string{written.String()}
	}
	for _, prompt := range written.Array() {
		prompts = append(prompts, prompt.String())
	}
	return prompts
}

// meet waits in each room for the other leg, and reports whether it came.
func (s *simulated) meet(ctx context.Context, rooms []gjson.Result, prompts []string) bool {
	for i, number := range rooms {
		room, _ := s.fleet.rooms.LoadOrStore(number.Raw, make(chan string))
		send, receive := room.(chan string), room.(chan string)
		if s.mode == "prefill" {
			receive = nil
		} else {
			send = nil
		}
		select {
		case send <- prompts[i]:
		case prompts[i] = <-receive:
			s.fleet.handOvers.Add(1)
		case <-ctx.Done():
			return false
		}
	}
	return true
}

// endless is the prompt whose stream never ends.
const endless = "endless"

// answer has each prompt, and the seed, as its text. Only a context worker tells the true count of cached tokens.
func (s *simulated) answer(w http.ResponseWriter, r *http.Request, body gjson.Result, prompts []string, ticket string) {
	var inChoice, inAnswer string
	if ticket != "" && s.fleet.dialect == config.DialectTRTLLM {
		inChoice = `,"disaggregated_params":{"ctx_request_id":` + ticket + `,"first_gen_tokens":[9],"encoded_opaque_state":"AAEC"}`
	} else if ticket != "" {
		inAnswer = `,"kv_transfer_params":{"do_remote_prefill":true,"do_remote_decode":false,"remote_block_ids":[[7,8]],"remote_engine_id":"e",` +
			`"remote_request_id":"` + ticket + `","remote_host":"127.0.0.1","remote_port":5600,"tp_size":1}`
	}
	var choices []string
	for i, prompt := range prompts {
		choices = append(choices, fmt.Sprintf(`{"index":%d,"text":%q,"finish_reason":"length"%s}`, i, prompt+body.Get("seed").Raw, inChoice))
	}
	cached := 4
	if body.Get("kv_transfer_params.do_remote_prefill").Bool() {
		cached = 10
	}
	usage := fmt.Sprintf(`"usage":{"prompt_tokens":%d,"total_tokens":%d,"completion_tokens":%d,"prompt_tokens_details":{"cached_tokens":%d}}`,
		10*len(prompts), 11*len(prompts), len(prompts), cached*len(prompts))
	id := `"id":"cmpl-` + r.Header.Get(api.RequestIDHeader) + `"`
	if !body.Get("stream").Bool() {
		w.Header().Set("Content-Type", "application/json")
		_, _ = io.WriteString(w, `{`+id+`,"choices":`+dialect.List(choices)+`,`+usage+inAnswer+`}`) // the router may have hung up
		return
	}
	w.Header().Set("Content-Type", "text/event-stream")
	for _, choice := range choices {
		write(w, `data: {`+id+`,"choices":[`+choice+`],"usage":null}`+"\n\n")
	}
	if prompts[0] == endless && s.mode != "prefill" {
		<-r.Context().Done()
		return
	}
	if body.Get("stream_options.include_usage").Bool() {
		write(w, `data: {`+id+`,"choices":[],`+usage+"}\n\n")
	}
	_, _ = io.WriteString(w, done)
}

func (f *fleet) config() config.Disagg {
	cfg := configure("")
	cfg.Dialect, cfg.NoRetry, cfg.ContextServers.URLs, cfg.ContextServers.NumInstances = f.dialect, false, nil, len(f.context)
	if f.together && f.dialect == config.DialectTRTLLM {
		generationFirst(&cfg)
	}
	for i, workers := range [][]*simulated{f.context, f.generation} {
		for _, w := range workers {
			cfg.Sections()[i].URLs = append(cfg.Sections()[i].URLs, w.address())
		}
	}
	return cfg
}

func (f *fleet) start(changes ...func(*config.Disagg)) running {
	cfg := f.config()
	for _, change := range changes {
		change(&cfg)
	}
	return start(f.t, cfg)
}

func (f *fleet) role(index int) []*simulated { return [][]*simulated{f.context, f.generation}[index] }

// calls counts those that the context workers have had, and those of the generation workers.
func (f *fleet) calls() (counts [2]int) {
	for i := range counts {
		for _, w := range f.role(i) {
			counts[i] += len(w.received())
		}
	}
	return counts
}

func (f *fleet) held() (count int) {
	for range f.holds.Range {
		count++
	}
	return count
}

func eventually(t *testing.T, what string, happened func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !happened(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("waited in vain until %s", what)
		}
	}
}

// loads is the router's count of calls for each worker, context workers first.
func (r running) loads() string {
	return gjson.Get(r.get(telemetry.WorkersPath), "workers.#.requests").Raw
}

// expectIdle waits until no worker has a call, and the router counts none.
func (f *fleet) expectIdle(r running) {
	f.t.Helper()
	eventually(f.t, "all was idle", func() bool {
		var active int32
		for i := range 2 {
			for _, w := range f.role(i) {
				active += w.active.Load()
			}
		}
		return active == 0 && strings.Trim(r.loads(), "[0,]") == ""
	})
}

// textsOf lists the text of each choice of an answer or a whole stream, by index.
func textsOf(reply string) string {
	texts := map[int64]string{}
	for part := range strings.SplitSeq(reply, "data: ") {
		for _, choice := range gjson.Get(part, "choices").Array() {
			texts[choice.Get("index").Int()] += choice.Get("text").Str
		}
	}
	ordered := make([]string, len(texts))
	for i := range ordered {
		ordered[i] = texts[int64(i)]
	}
	return strings.Join(ordered, " ")
}

// expectAnswer posts a completion, and wants it whole and with these texts.
func (r running) expectAnswer(body, texts string) (reply string) {
	r.t.Helper()
	status, reply := r.post(api.Completions, body)
	if status != http.StatusOK || textsOf(reply) != texts || gjson.Get(body, "stream").Bool() != strings.HasSuffix(reply, done) {
		r.t.Errorf("%s: got %d %s, want the texts %q", body, status, reply, texts)
	}
	return reply
}
