package router

import (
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
	"baton/internal/telemetry"
)

// once has a fault take a worker's first call, and leaves the rest to the worker.
func once(fault http.HandlerFunc) func(http.HandlerFunc) http.HandlerFunc {
	var struck atomic.Bool
	return func(serve http.HandlerFunc) http.HandlerFunc {
		if struck.CompareAndSwap(false, true) {
			return fault
		}
		return serve
	}
}

func errorEvent(code int, message string) http.HandlerFunc {
	return answering(http.StatusOK, fmt.Sprintf(`data: {"error":{"message":%q,"code":%d}}`, message, code)+"\n\n"+done)
}

func TestEveryDialectServesPairsAndPools(t *testing.T) {
	inEachProtocol(t, func(t *testing.T, p protocol) {
		for _, contexts := range []int{1, 0} {
			f := newFleet(t, p, contexts, 2)
			r := f.start()
			r.expectAnswer(plain, "hi")
			r.expectAnswer(streamed, "hi")
			r.expectAnswer(`{"model":"m","prompt":["a","b"],"stream":true}`, "a b")
			expect(t, "hand-overs", int(f.handOvers.Load()), 4*contexts)
			expect(t, "an idle worker", len(f.generation[0].received())*len(f.generation[1].received()) == 0, false)
			expect(t, "trial", r.get(api.HealthGeneratePath), "The workers generated a token.\n")
			expect(t, "holds", f.held(), 0)
			f.expectIdle(r)
		}
	})
}

// One leg fails, while the other waits for it if they go together. The survivor is
// cancelled without any timer, and the client gets its answer from another pair.
func TestC1_InEveryDialectAFailedLegCostsOnlyARetry(t *testing.T) {
	inEachProtocol(t, func(t *testing.T, p protocol) {
		for failing := range 2 {
			for _, fault := range []http.HandlerFunc{resetting, answering(http.StatusInternalServerError, ""), errorEvent(500, "no KV"), answering(http.StatusOK, "<html>")} {
				if failing == 0 && p.together && p.dialect == config.DialectTRTLLM {
					fault = answering(http.StatusServiceUnavailable, "") // that leg's body is not read
				}
				f := newFleet(t, p, 2, 2)
				strike := once(func(w http.ResponseWriter, r *http.Request) {
					eventually(t, "the other leg waited", func() bool { return !p.together || f.calls()[1-failing] > 0 })
					fault(w, r)
				})
				for _, w := range f.role(failing) {
					w.intercept(strike)
				}
				r := f.start()
				r.expectAnswer(streamed, "hi")
				expect(t, "calls in the role that failed", [2]int{len(f.role(failing)[0].received()), len(f.role(failing)[1].received())}, [2]int{1, 1})
				r.expectMetric([]string{"ctx", "gen"}[failing]+"_error_requests_total", 1)
				r.expectMetric([]string{"gen", "ctx"}[failing]+"_error_requests_total", 0)
				f.expectIdle(r)
				r.stop()
			}
		}
	})
}

// A worker of either role refuses a prompt, with a status or with its first event.
// The client gets that status and message, even when it streams, and nothing is tried again.
func TestH1_InEveryDialectARefusalIsTheClients(t *testing.T) {
	inEachProtocol(t, func(t *testing.T, p protocol) {
		for refusing := range 2 {
			f := newFleet(t, p, 1, 1)
			r := f.start()
			f.role(refusing)[0].replace(func(w http.ResponseWriter, r *http.Request) {
				switch body := gjson.Parse(bodyOf(r)); {
				case body.Get("stream").Bool() && body.Get("prompt").Str == "late":
					errorEvent(http.StatusBadRequest, "too long")(w, r)
				case p == vllmProtocol:
					answering(http.StatusBadRequest, `{"error":{"message":"too long","type":"BadRequestError","param":null,"code":400}}`)(w, r)
				default:
					answering(http.StatusBadRequest, `{"object":"error","message":"too long","type":"BadRequestError","param":null,"code":400}`)(w, r)
				}
			})
			for i, body := range []string{plain, streamed, `{"prompt":"late","stream":true}`} {
				status, answer := r.post(api.Completions, body)
				expect(t, body, fmt.Sprint(status, gjson.Get(answer, "error.message"), f.calls()[refusing]), fmt.Sprint(400, " too long ", i+1))
			}
			f.expectIdle(r)
		}
	})
}

// Workers close connections just as the router reuses them. No client sees an error, and none gets two answers.
func TestI1_InEveryDialectClosedConnectionsFailNothing(t *testing.T) {
	inEachProtocol(t, func(t *testing.T, p protocol) {
		const clients, each = 8, 15
		f := newFleet(t, p, 2, 2)
		var closed sync.Map // each prompt meets one, so that no run of bad luck ends it
		for _, w := range append(f.context, f.generation...) {
			w.intercept(func(serve http.HandlerFunc) http.HandlerFunc {
				return func(w http.ResponseWriter, r *http.Request) {
					if r.Context().Value(usesKey{}).(*atomic.Int32).Add(1) > 2 {
						if _, before := closed.LoadOrStore(gjson.Get(bodyOf(r), "prompt").Str, true); !before {
							panic(http.ErrAbortHandler)
						}
					}
					serve(w, r)
				}
			})
		}
		r := f.start(withRetries(0))
		var all sync.WaitGroup
		for client := range clients {
			all.Go(func() {
				for i := range each {
					prompt := strconv.Itoa(client*each + i)
					r.expectAnswer(fmt.Sprintf(`{"prompt":%q,"stream":%t}`, prompt, i%2 == 0), prompt)
				}
			})
		}
		all.Wait()
		expect(t, "hand-overs", f.handOvers.Load(), clients*each)
		expect(t, "no connection broke", strings.Contains(r.get(api.MetricsPath), `{cause="broke"} 0`+"\n"), false)
		f.expectIdle(r)
	})
}

// The context worker takes a request, and the connection drops before it replies. The
// generation worker gets the attempt that succeeded, under a name that the first did not have.
func TestI2_InEveryDialectARetryIsANewAttempt(t *testing.T) {
	inEachProtocol(t, func(t *testing.T, p protocol) {
		f := newFleet(t, p, 1, 1)
		var struck atomic.Bool
		f.context[0].intercept(func(serve http.HandlerFunc) http.HandlerFunc {
			if !struck.CompareAndSwap(false, true) {
				return serve
			}
			return func(_ http.ResponseWriter, r *http.Request) {
				if !p.together {
					serve(httptest.NewRecorder(), r)
				}
				panic(http.ErrAbortHandler)
			}
		})
		r := f.start()
		r.expectAnswer(streamed, "hi")
		name := func(c call) string {
			return gjson.Get(c.body, "[bootstrap_room,disaggregated_params.disagg_request_id]").Raw + c.header.Get(api.RequestIDHeader)
		}
		calls := f.context[0].received()
		expect(t, "one name for both", name(calls[0]) == name(calls[1]), false)
		expect(t, "hand-overs", f.handOvers.Load(), 1)
		_, lostIsLeft := f.holds.Load("1") // its ticket never came, so only the worker's lease can end it
		expect(t, "the first hold is the one that is left", lostIsLeft, !p.together)
		f.expectIdle(r)
	})
}

// Successes, cancellations, timeouts and retries are mixed, and a worker restarts. Each
// count of load is the calls in flight and ends at 0, and the restarted worker gets only its share.
func TestJ1_InEveryDialectLoadIsWhatIsInFlight(t *testing.T) {
	inEachProtocol(t, func(t *testing.T, p protocol) {
		f := newFleet(t, p, 2, 2)
		var calls atomic.Int32
		for _, w := range append(f.context, f.generation...) {
			w.intercept(func(serve http.HandlerFunc) http.HandlerFunc {
				faults := map[int32]http.HandlerFunc{0: resetting, 5: answering(http.StatusInternalServerError, ""), 11: answering(http.StatusGatewayTimeout, "")}
				if fault := faults[calls.Add(1)%17]; fault != nil {
					return fault
				}
				return serve
			})
		}
		r := f.start(func(cfg *config.Disagg) {
			cfg.GenerationServers.Router = config.DefaultRouter(config.RouterLoadBalancing)
		})
		var all sync.WaitGroup
		for client := range 8 {
			all.Go(func() {
				for i := range 12 {
					body, limit := streamed, 50*time.Millisecond
					if (client+i)%3 == 0 {
						body, limit = `{"prompt":"endless","stream":true}`, time.Duration(i)*time.Millisecond
					}
					r.tryFor(limit, body)
				}
			})
		}
		all.Wait()
		f.expectIdle(r)

		for _, w := range append(f.context, f.generation...) {
			w.around.Store(nil)
		}
		f.generation[1].crash()
		f.generation[1] = f.newWorker("decode", f.generation[1].address())
		eventually(t, "all were up", func() bool {
			r.tryFor(patience, plain)
			return len(f.generation[1].received()) > 0 && !strings.Contains(gjson.Get(r.get(telemetry.WorkersPath), "workers.#.up").Raw, "false")
		})
		var open []*http.Response
		for range 6 {
			open = append(open, r.stream(api.Completions, `{"prompt":"endless","stream":true}`))
		}
		expect(t, "loads", r.loads(), "[0,0,3,3]")
		for _, response := range open {
			_ = response.Body.Close() // which cancels it
		}
		f.expectIdle(r)
	})
}

// tryFor sends a completion, and leaves after a while, whatever has become of it.
func (r running) tryFor(limit time.Duration, body string) {
	ctx, cancel := context.WithTimeout(r.t.Context(), limit)
	defer cancel()
	if response, err := r.open(ctx, http.MethodPost, string(api.Completions), body); err == nil {
		_, _ = io.Copy(io.Discard, response.Body)
		_ = response.Body.Close()
	}
}

// A client's hand-over fields and routing headers name a decoy. No worker hears of it, and no reply shows a ticket.
func TestK1_InEveryDialectAClientNamesNoAddress(t *testing.T) {
	inEachProtocol(t, func(t *testing.T, p protocol) {
		var dialled atomic.Bool
		decoy := httptest.NewUnstartedServer(http.NotFoundHandler())
		decoy.Config.ConnState = func(net.Conn, http.ConnState) { dialled.Store(true) }
		decoy.Start()
		defer decoy.Close()
		named := strings.ReplaceAll(`"disaggregated_params":{"ctx_info_endpoint":@},"kv_transfer_params":{"remote_host":@},"ec_transfer_params":{"host":@},
			"vllm_xargs":{"kv_transfer_params":@},"bootstrap_h\u006fst":@,"bootstrap_port":@,"bootstrap_room":@,"encoder_urls":[@],
			"routed_dp_rank":@,"data_parallel_rank":@,"disagg_prefill_dp_rank":@`, "@", strconv.Quote(decoy.URL))
		for _, contexts := range []int{1, 0} {
			f := newFleet(t, p, contexts, 1)
			f.generation[0].intercept(func(serve http.HandlerFunc) http.HandlerFunc {
				return func(w http.ResponseWriter, r *http.Request) {
					if r.URL.Path == string(api.Completions) {
						serve(w, r)
					}
				}
			})
			r := f.start()
			for _, c := range [][2]string{{string(api.Completions), "true"}, {string(api.Completions), "false"}, {"/v1/embeddings", "false"}} {
				request, _ := http.NewRequest(http.MethodPost, r.url+c[0], strings.NewReader(`{"prompt":"hi","stream":`+c[1]+`,`+named+`}`))
				for _, name := range []string{"X-Data-Parallel-Rank", "X-Request-Id", "X-Override-Bootstrap-Host", "X-Prefiller-Host-Port"} {
					request.Header.Set(name, decoy.URL)
				}
				response, err := http.DefaultClient.Do(request)
				if err != nil {
					t.Fatal(err)
				}
				if reply := r.rest(response); response.StatusCode != http.StatusOK || strings.Contains(reply, "_params") {
					t.Errorf("%s: got %d %s", c, response.StatusCode, reply)
				}
				_ = response.Body.Close() // it was only read
			}
			for _, w := range append(f.context, f.generation...) {
				if sent := fmt.Sprint(w.received()); strings.Contains(sent, decoy.URL) {
					t.Errorf("a worker was sent %s", sent)
				}
			}
		}
		expect(t, "the decoy was dialled", dialled.Load(), false)
	})
}

// Once the client has a chunk, a failure is an error event that names the worker, with no [DONE] and no retry.
func TestInEveryDialectAStreamThatFailsSaysSo(t *testing.T) {
	inEachProtocol(t, func(t *testing.T, p protocol) {
		f := newFleet(t, p, 0, 2)
		r := f.start()
		for i, fault := range []http.HandlerFunc{
			aborting(chunk), answering(http.StatusOK, chunk), answering(http.StatusOK, chunk+"data: {\"cho\n\n"+done),
			answering(http.StatusOK, chunk+`data: {"error":{"message":"no","code":500}}`+"\n\n"+done),
		} {
			f.generation[0].replace(fault)
			f.generation[1].replace(fault)
			_, stream := r.post(api.Completions, streamed)
			expectErrorEvent(t, stream, "the generation worker at "+f.generation[i%2].address())
			r.expectMetric("gen_error_requests_total", i+1)
			expect(t, "calls", f.calls()[1], i+1)
		}
	})
}

func TestAWorkerOfAnotherDialectStopsTheStart(t *testing.T) {
	inEachProtocol(t, func(t *testing.T, p protocol) {
		loading := httptest.NewServer(answering(http.StatusServiceUnavailable, ""))
		defer loading.Close()
		strangers := map[string]string{newStandIn(t, baton, holding).address(): config.DialectTRTLLM}
		for _, other := range protocols[1:] {
			strangers[newFleet(t, other, 0, 1).generation[0].address()] = other.dialect
		}
		for address, spoken := range strangers {
			if spoken == p.dialect {
				continue
			}
			cfg := newFleet(t, p, 1, 0).config()
			cfg.GenerationServers.URLs = []string{loading.Listener.Addr().String(), address}
			err := Run(t.Context(), cfg, quiet)
			if err == nil || !strings.Contains(err.Error(), "worker at "+address+" speaks the wrong dialect") || !strings.Contains(err.Error(), "set dialect to "+spoken) {
				t.Errorf("with a worker of %s: %v", spoken, err)
			}
		}
	})
}

// Three choices, and then a list of two prompts with two choices each, from engines that hand over one sequence at a time.
func TestF7_ChoicesAreSplitForVLLMAndSGLang(t *testing.T) {
	for _, p := range []protocol{vllmProtocol, sglangProtocol} {
		f := newFleet(t, p, 2, 2)
		r := f.start()
		for _, form := range []string{`}`, `,"stream":true,"stream_options":{"include_usage":true}}`} {
			r.expectAnswer(`{"prompt":"a","n":3,"seed":5`+form, "a5 a6 a7")
			reply := r.expectAnswer(`{"prompt":["a","b"],"n":2,"seed":1`+form, "a1 a2 b1 b2")
			if usage := `"usage":{"prompt_tokens":20,"total_tokens":24,"completion_tokens":4,"prompt_tokens_details":{"cached_tokens":8}}`; strings.Count(reply, usage) != 1 {
				t.Errorf("%s: %s lacks %s", p.name, reply, usage)
			}
		}
		expect(t, "an unasked usage", strings.Contains(r.expectAnswer(`{"prompt":"a","n":2,"stream":true}`, "a a"), "prompt_tokens"), false)
		expect(t, "hand-overs", f.handOvers.Load(), 16)
	}
}
