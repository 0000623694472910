package e2e

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"baton/internal/api"
	"baton/internal/telemetry"
	"baton/internal/testmodel"
)

const (
	resumes = "baton_router_resumes_total"
	deaths  = `baton_router_failovers_total{cause="died"}`
)

func upSeries(role, address string) string {
	return fmt.Sprintf(`baton_router_worker_up{role=%q,worker=%q}`, role, address)
}

// valved is a context worker, and generation workers that the router reaches through valves.
type valved struct {
	*valves
	router, context, reference server
	generation                 []*server
}

// startValved takes the YAML of each generation worker.
func startValved(t *testing.T, router routerYAML, generation ...string) valved {
	model := testmodel.Dir(t, "llama")
	c := valved{valves: &valves{t: t}, context: startWorker(t, model, ""), reference: startWorker(t, model, "")}
	var addresses []string
	for _, yaml := range generation {
		worker := startWorker(t, model, yaml)
		c.generation, addresses = append(c.generation, &worker), append(addresses, c.before(&worker))
	}
	c.router = startRouter(t, []string{c.context.address()}, addresses, router)
	return c
}

// expectDespite wants the reference's answer, although something happens after some of its events.
func (c valved) expectDespite(r request, events int, happen func(*server) (goOn bool)) {
	c.t.Helper()
	want := c.reference.mustAsk(r).outcome
	c.holdAfter(events, func() { c.router.expect(r, want) }, happen)
}

func kill(worker *server) bool { worker.process.Kill(); return false }

func (s server) expectMetric(series string, want float64) {
	s.t.Helper()
	if got := s.metric(series); got != want {
		s.t.Errorf("%s is %g, want %g", series, got, want)
	}
}

func expectIdle(workers ...*server) {
	for _, worker := range workers {
		worker.t.Helper()
		for _, series := range []string{waiting, pinnedBlocks, holds} {
			worker.await(series, zero)
		}
	}
}

// expectStatus wants an HTTP error whose message has some words, and leave to try again.
func (s server) expectStatus(r request, status int, words string) {
	s.t.Helper()
	response, err := s.post(s.t.Context(), r)
	if err != nil {
		s.t.Fatal(err)
	}
	defer func() { _ = response.Body.Close() }()
	body := api.ReadSome(response.Body)
	if response.StatusCode != status || !strings.Contains(body, words) || response.Header.Get("Retry-After") == "" {
		s.t.Errorf("got %d %v %s, want %d with Retry-After and %q", response.StatusCode, response.Header, body, status, words)
	}
}

var longAnswer = randomPrompt(1, 50).with(request{"max_tokens": 40, "logprobs": 1})

// C4: a generation worker is killed after 10 streamed tokens. The stream goes on elsewhere
// and matches the reference, or, with no worker left, ends with an error event.
func TestC4_AStreamOutlivesItsWorker(t *testing.T) {
	for name, style := range styles {
		t.Run(name, func(t *testing.T) {
			c := startValved(t, routerYAML{top: style}, "", "", "")
			base := request{"seed": 5, "max_tokens": 12, "ignore_eos": true, "presence_penalty": 1.5, "repetition_penalty": 1.8}
			text := c.reference.mustAsk(longAnswer).Text
			for i, r := range []request{
				base.with(chat("Hello there")).with(request{"n": 2, "logprobs": true}),
				base.with(request{"prompt": "Hello there", "n": 3, "echo": true}),
				longAnswer.with(request{"stop": []string{strings.ToValidUTF8(text[len(text)-8:], "") + "!", "never"}}),
			} {
				c.expectDespite(r.streamed(), 1+3*i, func(*server) bool { return false })
			}
			c.router.expectMetric(deaths, 0)
			expectIdle(append(c.generation, &c.context)...)
			expectHandedOver(*c.generation[0])

			c.expectDespite(longAnswer.streamed(), 10, kill)
			c.expectDespite(longAnswer, 0, kill)
			c.router.expectMetric(deaths, 2)
			if got := c.router.get("/baton/requests?limit=1").Get("requests.0.flow").Str; got != string(telemetry.FlowContextFirst) {
				t.Errorf("after a death, the flow is %q", got)
			}
			c.router.expectMetric(resumes+`{numerics="equal"}`, 4)

			c.holdAfter(10, func() {
				stream, err := c.router.read(t.Context(), longAnswer.streamed())
				if last := stream[strings.LastIndex(stream, "data: "):]; err != nil || strings.Contains(stream, "[DONE]") || !strings.Contains(last, "no generation worker is ready") {
					t.Errorf("with no worker left: %v, %s", err, stream)
				}
			}, kill)
			expectIdle(&c.context)
		})
	}
}

func TestARequestThatKillsThreeWorkersSparesTheRest(t *testing.T) {
	c := startValved(t, routerYAML{}, "", "", "", "")
	var killNext func(*server) bool
	killed := 0
	var later sync.WaitGroup
	killNext = func(worker *server) bool {
		if killed++; killed < 3 {
			h := &holdUp{0, make(chan *server, 1), make(chan bool, 1)}
			c.armed.Store(h)
			later.Go(func() { h.goOn <- killNext(<-h.reached) })
		}
		return kill(worker)
	}
	c.holdAfter(0, func() {
		_, err := c.router.ask(longAnswer.streamed())
		if refused, ok := errors.AsType[*refusal](err); !ok || !strings.Contains(refused.body.Raw, "3 workers died") {
			t.Errorf("got %v", err)
		}
	}, killNext)
	later.Wait()
	c.router.expectMetric(`baton_router_abandoned_total{reason="deaths"}`, 1)
	c.router.expect(longAnswer, c.reference.mustAsk(longAnswer).outcome)
}

// C3: a worker of each role freezes with a request pending. Each is found within the stall limit,
// and its request goes on. An idle worker stays ready, and one that thaws is used again.
func TestC3_AFrozenWorkerLosesItsRequests(t *testing.T) {
	t.Parallel()
	c := startValved(t, routerYAML{top: "stall_timeout_sec: 2"}, "", "")
	other := randomPrompt(2, 50).with(request{"max_tokens": 5})
	want := c.reference.mustAsk(other).outcome
	c.expectDespite(longAnswer.streamed(), 10, func(worker *server) bool {
		for _, frozen := range []*server{worker, &c.context} {
			frozen.process.Signal(syscall.SIGSTOP)
			defer frozen.process.Signal(syscall.SIGCONT)
		}
		c.router.expect(other, want)
		c.router.await(resumes, positive)
		c.router.await(upSeries("context", c.context.address()), zero)
		c.router.await(`baton_router_workers{role="generation"}`, func(n float64) bool { return n == 1 })
		return false
	})
	c.router.await("baton_router_workers", func(n float64) bool { return n == 3 })
	expectIdle(append(c.generation, &c.context)...)
}

// C3: the context worker freezes between its answer and the fetch, for which the generation worker would wait ten minutes.
func TestC3_AFrozenHolderIsNotWaitedFor(t *testing.T) {
	t.Parallel()
	model, between := testmodel.Dir(t, "llama"), &valves{t: t}
	context, generation := startWorker(t, model, ""), startWorker(t, model, "")
	router := startRouter(t, []string{between.before(&context)}, []string{generation.address()}, routerYAML{top: "stall_timeout_sec: 2"})
	want := startWorker(t, model, "").mustAsk(longAnswer).outcome
	defer context.process.Signal(syscall.SIGCONT)
	between.holdAfter(0, func() { router.expect(longAnswer, want) }, func(*server) bool {
		context.process.Signal(syscall.SIGSTOP)
		return true
	})
	router.expectMetric(deaths, 1)
	expectIdle(&generation)
}

// C1 and C2: the context worker dies under a request, and generation workers prefill. Then each
// worker restarts at its address with a new transfer port, and hand-overs go on at once.
func TestC1_C2_EitherSideDiesAndComesBack(t *testing.T) {
	for name, style := range styles {
		t.Run(name, func(t *testing.T) {
			c := layout{router: routerYAML{top: style}}.start(t)
			want := c.reference.mustAsk(longAnswer).outcome
			c.context.process.Signal(syscall.SIGSTOP)
			var client sync.WaitGroup
			client.Go(func() { c.router.expect(longAnswer.streamed(), want) })
			c.router.await(loadOn("context", c.context), positive)
			c.context.process.Kill()
			client.Wait()
			c.router.expect(longAnswer, want)
			c.router.expectMetric(`baton_router_flows_total{flow="aggregated"}`, 2)
			c.router.awaitStatus("/health", http.StatusOK)

			for i, worker := range []*server{&c.context, &c.generation} {
				worker.restart()
				before := c.generation.metric(recomputed)
				c.expectReference(randomPrompt(2+i, 80).with(request{"max_tokens": 5}))
				if c.generation.metric(receivedBytes) == 0 || c.generation.metric(recomputed) != before {
					t.Errorf("after restart %d nothing was handed over, or something was recomputed", i)
				}
			}
			c.expectClean()
		})
	}
}

// D4: old and new workers share a model name, but not a fingerprint. Only equal ones are
// paired, no stream goes on with the other kind, and with no pair the error says why.
func TestD4_OnlyEqualFingerprintsArePaired(t *testing.T) {
	const upgraded = "dtype: float16"
	c := startValved(t, routerYAML{}, upgraded, "")
	for seed := range 4 {
		r := randomPrompt(seed, 50).with(request{"max_tokens": 5, "logprobs": 2})
		c.router.expect(r, c.reference.mustAsk(r).outcome)
	}
	expectHandedOver(*c.generation[1])
	c.holdAfter(10, func() {
		if _, err := c.router.ask(longAnswer.streamed()); err == nil || !strings.Contains(err.Error(), "under which the answer began") {
			t.Errorf("with only other weights left: %v", err)
		}
	}, kill)
	c.router.expectStatus(longAnswer, http.StatusServiceUnavailable, "fingerprint")
	c.router.awaitStatus("/health", http.StatusServiceUnavailable)
	c.generation[0].expectMetric(generatedTokens, 0)

	c.context.args = append(c.context.args, "--set", "dtype=float16")
	c.context.restart()
	c.router.mustAsk(longAnswer)
	expectHandedOver(*c.generation[0])
}

// C5: on SIGTERM a router turns unready, refuses new requests, finishes its streams and exits 0.
func TestC5_ARouterFinishesItsStreams(t *testing.T) {
	c := startValved(t, routerYAML{}, "", "")
	c.expectDespite(longAnswer.streamed(), 10, func(worker *server) bool {
		c.router.process.Signal(syscall.SIGTERM)
		c.router.awaitStatus("/health", http.StatusServiceUnavailable)
		c.router.expectStatus(longAnswer, http.StatusServiceUnavailable, "shutting down")
		return kill(worker) // it still fails over
	})
	c.router.expectCleanExit()
}

// C5: a context worker gets SIGTERM with a hold that is yet to be fetched, and a generation worker with a stream
// that is yet to have a token. Each turns unready, finishes what it has, and exits 0, and nothing is done twice.
func TestC5_AWorkerOfEitherRoleFinishesItsWork(t *testing.T) {
	model, between := testmodel.Dir(t, "llama"), &valves{t: t}
	context, generation := startWorker(t, model, ""), startWorker(t, model, "")
	want := startWorker(t, model, "").mustAsk(longAnswer).outcome
	drain := func(worker *server) bool {
		worker.process.Signal(syscall.SIGTERM)
		worker.awaitStatus("/health", http.StatusServiceUnavailable)
		return true
	}
	router := startRouter(t, []string{between.before(&context)}, []string{generation.address()})
	between.holdAfter(0, func() { router.expect(longAnswer, want) }, drain)
	context.expectCleanExit()
	expectHandedOver(generation)

	context.restart()
	router = startRouter(t, []string{context.address()}, []string{generation.address()}, routerYAML{top: generationFirst})
	context.process.Signal(syscall.SIGSTOP)
	var client sync.WaitGroup
	client.Go(func() { router.expect(longAnswer.streamed(), want) })
	generation.await("baton_worker_queued_requests", positive)
	drain(&generation)
	context.process.Signal(syscall.SIGCONT)
	client.Wait()
	generation.expectCleanExit()
	router.expectMetric("baton_router_failovers_total", 0)
}

func TestAnUnstreamedHandOverIsAnnouncedToTheRouterAlone(t *testing.T) {
	model := testmodel.Dir(t, "llama")
	context, generation, between := startWorker(t, model, ""), startWorker(t, model, ""), &valves{t: t}
	router := startRouter(t, []string{context.address()}, []string{between.before(&generation)})
	var clients atomic.Int32
	if _, err := router.read(countingInterim(t.Context(), &clients), longAnswer); err != nil || between.interim.Load() != 1 || clients.Load() != 0 {
		t.Errorf("%v; the router got the status 102 %d times, and its client %d times", err, between.interim.Load(), clients.Load())
	}
}

// H4: every generation worker is full and the queue is at its limit; then there is no
// generation worker at all. The answers are 429 and 503, and no prefill is spent on either.
func TestH4_RefusalsCostNoPrefill(t *testing.T) {
	c := startValved(t, routerYAML{top: "admission: {max_active: 1, max_queued: 1}"}, "")
	want := c.reference.mustAsk(longAnswer).outcome
	var clients sync.WaitGroup
	c.expectDespite(longAnswer.streamed(), 10, func(*server) bool {
		clients.Go(func() { c.router.expectStatus(longAnswer, http.StatusTooManyRequests, "higher priority") })
		c.router.await("baton_router_queued_requests", positive)
		c.router.expectStatus(longAnswer.streamed(), http.StatusTooManyRequests, "admission.max_queued")
		clients.Go(func() { c.router.expect(longAnswer.with(request{"priority": 0.9}), want) })
		c.router.await(`baton_router_refused_total{reason="displaced"}`, positive)
		c.router.expectMetric(contextCalls, 1)
		return true
	})
	clients.Wait()

	c.generation[0].process.Kill()
	c.router.awaitStatus("/health", http.StatusServiceUnavailable)
	c.router.expectStatus(longAnswer, http.StatusServiceUnavailable, "no generation worker is ready")
	c.router.expectMetric(contextCalls, 2)
}
