package router

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"baton/internal/api"
	"baton/internal/config"
	"baton/internal/router/dialect"
)

func TestSGLangsLegsMeetAtTheContextWorker(t *testing.T) {
	for port, change := range map[int]func(*config.Disagg){
		bootstrapPort: asItIs,
		7:             func(cfg *config.Disagg) { cfg.ContextServers.BootstrapPorts = []int{7} },
	} {
		f := newFleet(t, sglangProtocol, 1, 1)
		r := f.start(change, withRanks(2, 3))
		for i, ranks := range []string{"0,0,0", "1,1,1", "0,2,0"} {
			r.expectAnswer(streamed, "hi")
			first, second := gjson.Parse(f.context[0].received()[i].body), gjson.Parse(f.generation[0].received()[i].body)
			expect(t, "address", second.Get("[bootstrap_host,bootstrap_port]").Raw, fmt.Sprintf(`["127.0.0.1",%d]`, port))
			expect(t, "ranks", first.Get("routed_dp_rank").Raw+","+second.Get("routed_dp_rank").Raw+","+second.Get("disagg_prefill_dp_rank").Raw, ranks)
		}
	}
}

// A generation worker may stream without the KV, so nothing of it counts until the context leg has succeeded.
func TestSGLangsContextWorkerHasTheLastWord(t *testing.T) {
	f := newFleet(t, sglangProtocol, 1, 1)
	answered := make(chan struct{})
	f.generation[0].replace(func(w http.ResponseWriter, _ *http.Request) {
		write(w, chunk+done)
		close(answered)
	})
	f.context[0].replace(after(answered, answering(http.StatusOK,
		`data: {"meta_info":{"finish_reason":{"type":"abort","message":"too long","status_code":400}}}`+"\n\n"+done)))
	status, body := f.start().post(dialect.Generate, `{"text":"hi","stream":true}`)
	expect(t, "status", status, http.StatusBadRequest)
	expectError(t, body, "too long")
}

func TestSGLangsClientGetsThePromptsScores(t *testing.T) {
	scored := func(input string, streams bool) string {
		answer := `{"text":"a","meta_info":{"input_token_logprobs":[` + input + `]}}`
		if !streams {
			return answer
		}
		return "data: " + answer + "\n\n" + done
	}
	f := newFleet(t, sglangProtocol, 1, 1)
	r := f.start()
	for _, streams := range []bool{false, true} {
		f.context[0].replace(answering(http.StatusOK, scored("[null,1,null]", streams)))
		f.generation[0].replace(answering(http.StatusOK, scored("", streams)))
		_, reply := r.post(dialect.Generate, fmt.Sprintf(`{"text":"hi","return_logprob":true,"stream":%t}`, streams))
		expect(t, "reply", reply, scored("[null,1,null]", streams))
	}
}

func TestAnSGLangWorkerInTheWrongModeStopsTheStart(t *testing.T) {
	f := newFleet(t, sglangProtocol, 1, 1)
	swapped, alone := f.config(), f.config()
	swapped.ContextServers.URLs, swapped.GenerationServers.URLs = swapped.GenerationServers.URLs, swapped.ContextServers.URLs
	alone.ContextServers.URLs, alone.ContextServers.NumInstances = nil, 0
	for says, cfg := range map[string]config.Disagg{"its section needs prefill": swapped, "there is no context worker": alone} {
		err := Run(t.Context(), cfg, quiet)
		if want := f.generation[0].address() + " cannot serve: it has --disaggregation-mode decode, but " + says; err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestSGLangsFlagsStayFromTheClient(t *testing.T) {
	expectError(t, newFleet(t, sglangProtocol, 1, 1).start().get(api.ServerInfoPath), "there is no route")
}

// A generation worker would refuse these routes, which have no room, so they become chats.
func TestSGLangsPairsServeResponsesAndMessagesAsChats(t *testing.T) {
	f := newFleet(t, sglangProtocol, 1, 1)
	f.generation[0].intercept(func(serve http.HandlerFunc) http.HandlerFunc {
		return func(w http.ResponseWriter, r *http.Request) {
			serve(httptest.NewRecorder(), r)
			write(w, `{"id":"c","model":"m","choices":[{"index":0,"message":{"role":"assistant","content":"Hello"},"finish_reason":"stop"}],"usage":`+usage+`}`)
		}
	})
	r := f.start()
	_, response := r.post("/v1/responses", `{"model":"m","input":"hi"}`)
	_, message := r.post("/v1/messages", `{"model":"m","max_tokens":5,"messages":[{"role":"user","content":"hi"}]}`)
	expect(t, "texts", gjson.Get(response, "output.0.content.0.text").Str+gjson.Get(message, "content.0.text").Str, "HelloHello")
	_, refusal := r.post("/v1/messages", `{"model":"m","max_tokens":50,"thinking":{"type":"enabled","budget_tokens":4},"messages":[{"role":"user","content":"hi"}]}`)
	expectError(t, refusal, "thinking.budget_tokens")
	expect(t, "hand-overs", f.handOvers.Load(), 2)
}
