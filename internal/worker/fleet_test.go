package worker

import (
	"encoding/json/v2"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"baton/internal/api"
	"baton/internal/config"
	"baton/internal/telemetry"
)

func (w running) status() api.Status {
	w.t.Helper()
	response := w.call(http.MethodGet, api.HealthPath, "", "")
	w.read(response)
	status, ok := api.ParseStatus(response.Header)
	expect(w.t, "a status", ok, true)
	return status
}

func (w running) awaitStatus(what string, reached func(api.Status) bool) {
	w.t.Helper()
	for began := time.Now(); !reached(w.status()); time.Sleep(time.Millisecond) {
		if time.Since(began) > patience {
			w.t.Fatalf("never %s: %+v", what, w.status())
		}
	}
}

// signal begins the drain, and returns a function that waits for the exit.
func (w running) signal() (awaitExit func()) {
	w.t.Helper()
	go w.stop()
	w.awaitStatus("draining", func(s api.Status) bool { return s.Draining })
	return w.stop
}

func (w running) expectCode(response *http.Response, status int, code string) {
	w.t.Helper()
	if body := w.read(response); response.StatusCode != status || gjson.Get(body, "error.code").Str != code {
		w.t.Errorf("got %d %s, want %d %s", response.StatusCode, body, status, code)
	}
}

func patientDrain(cfg *config.Worker) { cfg.DrainTimeoutSec = 600 }

func startWith(t *testing.T, change func(*config.Worker)) running {
	cfg := configure(t, "llama")
	change(&cfg)
	return startWorker(t, cfg)
}

func routedEntry() string { return api.NewEntry(api.Completions).Header() }

// A draining worker is unready at once and takes nothing new, but finishes its streams, those in
// its queue too, and takes a request that is between its two legs.
func TestC5_ADrainingGenerationWorkerFinishesWhatIsUnderWay(t *testing.T) {
	w, blocker := startEndless(t, patientDrain, func(cfg *config.Worker) { cfg.MaxBatchSize = 1 })
	request := fields{"prompt": "Hi", "max_tokens": 5, "ignore_eos": true}
	answers := make(chan *http.Response)
	go func() { answers <- w.open(request.with(streaming), "") }()
	w.awaitStatus("queued", func(s api.Status) bool { return s.Queued == 1 })
	awaitExit := w.signal()

	w.expectCode(w.call(http.MethodGet, api.HealthPath, "", ""), http.StatusServiceUnavailable, api.CodeDraining)
	w.expectCode(w.call(http.MethodGet, api.LivePath, "", ""), http.StatusOK, "")
	w.expectCode(w.open(request, ""), http.StatusServiceUnavailable, api.CodeDraining)
	w.expectCode(w.open(request.with(contextOnly), ""), http.StatusServiceUnavailable, api.CodeDraining)
	other, itsStream := startEndless(t)
	expect(t, "close", itsStream.Body.Close(), nil)
	leg := handOn(request, other.whole(request.with(contextOnly)).Raw)
	go func() { answers <- w.open(leg, routedEntry()) }()
	w.awaitStatus("queued", func(s api.Status) bool { return s.Queued == 2 })

	expect(t, "close", blocker.Body.Close(), nil)
	var handOvers string
	for range 2 {
		answer := <-answers
		expect(t, "tokens", w.outcomeOf(answer).CompletionTokens, 5)
		handOvers += answer.Header.Get(api.HandOverHeader)
	}
	expect(t, "hand-overs", handOvers, api.HandOverReceived)
	awaitExit()
}

// A draining context worker stays until its hold has been fetched.
func TestC5_ADrainingContextWorkerLetsItsHoldsBeFetched(t *testing.T) {
	first, second := startWith(t, patientDrain), startLlama(t)
	request := sampled.with(fields{"prompt": "Hello there"})
	leg := handOn(request, first.whole(request.with(contextOnly)).Raw)
	awaitExit := first.signal()
	answer := second.open(leg, "")
	expect(t, "hand-over", answer.Header.Get(api.HandOverHeader), api.HandOverReceived)
	expect(t, "answer", second.outcomeOf(answer), second.ask(request))
	expect(t, "bytes arrived", second.metric(receivedBytes) != "0", true)
	awaitExit()
}

// What a draining worker has no time to finish, it hands on with a signal that is no failure.
func TestC5_ADrainEndsOnTime(t *testing.T) {
	hurried := func(cfg *config.Worker) { cfg.DrainTimeoutSec = 0.05 }
	w, unwanted := startEndless(t, hurried)
	expect(t, "close", unwanted.Body.Close(), nil)
	w.awaitClean()
	endless := fields{"prompt": "Hi", "ignore_eos": true}
	w.whole(endless.with(contextOnly)) // a hold that nobody fetches
	stream := newRelay(endless)
	response, unstreamed := stream.open(w), make(chan *http.Response)
	go func() { unstreamed <- w.open(endless, "") }()
	w.awaitMetric(`trtllm_num_requests_running{engine_type="baton",model_name="endless"}`, "2")
	go w.stop()
	expect(t, "handed on", api.IsDraining([]byte(stream.pass(t, response, toTheEnd))), true)
	w.expectCode(<-unstreamed, http.StatusServiceUnavailable, api.CodeDraining)
	w.stop()

	next, _ := startEndless(t)
	before := stream.progress.Tokens()
	stream.pass(t, stream.open(next), 3)
	expect(t, "tokens gained elsewhere", stream.progress.Tokens()-before, 3)
}

// When the queue is at its limit a request gets a 429, and no work is spent on it.
func TestH4_AFullQueueRefusesOnlyNewWork(t *testing.T) {
	w, blocker := startEndless(t, func(cfg *config.Worker) { cfg.MaxBatchSize, cfg.MaxQueuedRequests = 1, 2 })
	request := fields{"prompt": "Hi", "max_tokens": 3, "ignore_eos": true}
	answers := make(chan *http.Response)
	for range 2 {
		go func() { answers <- w.open(request, "") }()
	}
	w.awaitStatus("full", func(s api.Status) bool { return s.Queued == 2 })
	// Were it looked at, this prompt would earn a 400.
	refused := w.open(fields{"prompt": []int{1 << 30}}, "")
	expect(t, "Retry-After", refused.Header.Get("Retry-After"), "1")
	w.expectCode(refused, http.StatusTooManyRequests, api.CodeQueueFull)

	resumed := newRelay(request)
	resumed.progress = api.Progress{Choices: []api.ChoiceProgress{{IDs: []int32{8}}}, Events: 1}
	resumed.progress.Origin = api.Origin{Prompt: []int32{7}, StreamInterval: 1, Fingerprint: w.status().Fingerprint}
	go func() { answers <- resumed.open(w) }()
	w.awaitMetric("baton_worker_queued_requests", "3")
	expect(t, "close", blocker.Body.Close(), nil)
	for range 3 {
		expect(t, "status", (<-answers).StatusCode, http.StatusOK)
	}
	expect(t, "queued", w.status().Queued, 0)
	w.ask(request.with(sampled))
}

func TestAClientThatDoesNotReadHoldsNoBlockAndStallsNobody(t *testing.T) {
	w, unwanted := startEndless(t)
	expect(t, "close", unwanted.Body.Close(), nil)
	w.open(fields{"prompt": "Hi", "n": 128, "logprobs": 20, "ignore_eos": true, "stream": true}, "")
	w.awaitStatus("paused", func(api.Status) bool { return w.metric("baton_slow_reader_pauses_total") != "0" })
	expect(t, "another's tokens", w.ask(sampled.with(fields{"prompt": "Hi"})).CompletionTokens, 12)
	w.awaitClean()
}

func TestARoleChangeKeepsRequestsHoldsAndCache(t *testing.T) {
	w, second := startWith(t, func(cfg *config.Worker) { cfg.ServerRole = config.RoleContext }), startLlama(t)
	before, request := w.status(), counting(70)
	expect(t, "first roles", before.Role+" "+second.status().Role, "context any")
	leg := handOn(request, w.whole(request.with(contextOnly)).Raw)

	for body, status := range map[string]int{`{"role":"GENERATION"}`: 200, `{"role":"any"}`: 400, `{"role":"context","x":1}`: 400, `{}`: 400, `[`: 400} {
		expect(t, body, w.call(http.MethodPut, api.RolePath, body, "").StatusCode, status)
	}
	expect(t, "role", w.get(api.RolePath), `{"role":"generation"}`)
	expect(t, "series", w.metric(`baton_worker_state{draining="false",role="generation"}`), "1")
	before.Role = api.RoleGeneration
	after := w.status()
	before.Stalled, after.Stalled = 0, 0
	expect(t, "status", after, before)
	expect(t, "the hold from before", second.open(leg, "").Header.Get(api.HandOverHeader), api.HandOverReceived)
	expect(t, "cached in a whole request", w.whole(request).Get("usage.prompt_tokens_details.cached_tokens").Int(), 69)
}

func TestStatusTellsWorkersApart(t *testing.T) {
	one, twin, other := startLlama(t).status(), startLlama(t).status(), startWorker(t, configure(t, "gpt2")).status()
	if one.Epoch == twin.Epoch || one.Fingerprint != twin.Fingerprint || one.Fingerprint == other.Fingerprint || one.Kernels == "" || one.Numerics == "" {
		t.Errorf("a worker, its twin, and another model's: %+v, %+v, %+v", one, twin, other)
	}
}

func TestTrialsLeaveNoRecord(t *testing.T) {
	w := startMeasured(t)
	trial := api.NewEntry(api.Completions)
	trial.Trial = true
	w.outcomeOf(w.open(counting(1), trial.Header()))
	expect(t, "its own trial", w.call(http.MethodGet, api.HealthGeneratePath, "", "").StatusCode, http.StatusOK)
	expect(t, "records", w.get(telemetry.PerfMetricsPath)+gjson.Get(w.get(telemetry.RequestsPath), "requests").Raw, "[][]")
}

func TestEveryRouteButTheProbesNeedsAKey(t *testing.T) {
	w := startWith(t, func(cfg *config.Worker) {
		cfg.APIKeys, cfg.InternalRequestAuthKey = []config.Secret{"client"}, "internal"
	})
	with := func(key string) running {
		return running{t: t, url: w.url, header: http.Header{"Authorization": {"Bearer " + key}}}
	}
	var routes []api.Route
	expect(t, "table", json.Unmarshal([]byte(with("internal").get(api.RoutesPath)), &routes), nil)
	var open, forClients []string
	for _, route := range routes {
		passes := func(caller running) bool {
			return caller.call(route.Method, route.Path, "", "").StatusCode != http.StatusUnauthorized
		}
		expect(t, route.Path+" with the internal key", passes(with("internal")), true)
		if passes(w) || passes(with("wrong")) {
			open = append(open, route.Path)
		} else if passes(with("client")) {
			forClients = append(forClients, route.Path)
		}
	}
	expect(t, "open", strings.Join(open, " "), "/version /health/live /health")
	expect(t, "for clients", strings.Join(forClients, " "), "/prometheus/metrics /baton/routes /v1/models /baton/requests")
}
