package router

import (
	"context"
	"net/http"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"baton/internal/api"
	"baton/internal/config"
	"baton/internal/discovery"
	"baton/internal/router/dialect"
)

// F5: KV that was only transferred is no cache hit.
func TestF5_VLLMsAnswerHasTheClientsIDAndTrueCachedTokens(t *testing.T) {
	r := newFleet(t, vllmProtocol, 1, 1).start()
	response := r.stream(api.Completions, plain)
	answer := r.rest(response)
	expect(t, "id", gjson.Get(answer, "id").Str, response.Header.Get(api.RequestIDHeader))
	expect(t, "cached tokens", gjson.Get(answer, dialect.CachedTokensPath).Int(), 4)
}

func withRanks(context, generation int) func(*config.Disagg) {
	return func(cfg *config.Disagg) {
		cfg.ContextServers.DataParallelSize, cfg.GenerationServers.DataParallelSize = context, generation
	}
}

func TestVLLMsRanksArePickedForEachLeg(t *testing.T) {
	f := newFleet(t, vllmProtocol, 1, 1)
	r := f.start(withRanks(2, 3))
	var ranks [2]string
	for i := range 3 {
		r.expectAnswer(plain, "hi")
		for role := range ranks {
			ranks[role] += f.role(role)[0].received()[i].header.Get("X-data-parallel-rank")
		}
	}
	expect(t, "ranks", ranks, [2]string{"010", "012"})
}

func TestAWarmVLLMWorkerNeedsNoTicket(t *testing.T) {
	f := newFleet(t, vllmProtocol, 1, 2)
	r := f.start(func(cfg *config.Disagg) {
		cfg.Conditional, cfg.GenerationServers.Router = &config.Conditional{MaxLocalPrefillLength: 200}, config.DefaultRouter(config.RouterKVCacheAware)
	})
	opening := strings.Repeat("a long prompt ", 500)
	for _, prompt := range []string{opening, opening + "and a little more"} {
		r.expectAnswer(`{"prompt":"`+prompt+`"}`, prompt)
	}
	expect(t, "calls", f.calls(), [2]int{1, 2})
	expect(t, "both went to one worker", len(f.generation[0].received())%2, 0)
	r.expectMetric(`baton_router_flows_total{flow="conditional"}`, 1)
}

func TestAPrefillThatVLLMDidNotHoldIsCounted(t *testing.T) {
	f := newFleet(t, vllmProtocol, 1, 1)
	f.context[0].replace(answering(http.StatusOK, `{"choices":[{"text":"!"}],"kv_transfer_params":null}`))
	r := f.start()
	r.expectAnswer(plain, "hi")
	expect(t, "body", f.generation[0].received()[0].body, plain)
	r.expectMetric("baton_router_unheld_prefills_total", 1)
}

func TestVLLMsGenerationWorkersDoWithoutContextWorkers(t *testing.T) {
	f := newFleet(t, vllmProtocol, 1, 1)
	r := f.start()
	f.context[0].crash()
	r.expectAnswer(streamed, "hi")
	expect(t, "health", r.get(api.HealthPath), "")
}

// A1: the client leaves between the legs.
// A generation worker is given the ticket for one token, which frees the blocks long before their lease does.
func TestA1_AnAbandonedVLLMPrefillIsReleased(t *testing.T) {
	f := newFleet(t, vllmProtocol, 1, 2)
	r, err := newRouter(f.config(), quiet)
	if err != nil {
		t.Fatal(err)
	}
	life, end := context.WithCancel(t.Context())
	defer r.client.close()
	defer r.releaser.close()
	defer r.roster.watchers.Wait()
	defer end()
	r.life = life
	listing, listed := context.WithCancel(life)
	r.source.Run(listing, func(members []discovery.Member) {
		r.setMembers(life, members)
		listed()
	})
	if err := r.prepare(life, ""); err != nil {
		t.Fatal(err)
	}

	ctx, leave := context.WithCancel(life)
	r.dialect = leavingBetweenLegs{r.dialect, leave}
	request, err := r.check(&exchange{endpoint: api.Completions}, nil, []byte(`{"prompt":"hi","max_tokens":900,"stream":true}`))
	if err != nil {
		t.Fatal(err)
	}
	x := &exchange{entry: api.Entry{Trial: true}}
	expect(t, "served", r.runFlow(ctx, request, 0, x, discard{}) == nil, false)
	eventually(t, "the blocks were freed", func() bool { return f.held() == 0 })
	calls := append(f.generation[0].received(), f.generation[1].received()...)
	expect(t, "calls", len(calls), 1)
	expect(t, "the release", gjson.Get(calls[0].body, "[prompt,max_tokens,stream]").Raw, `["hi",1,false]`)
}

// leavingBetweenLegs has the client leave at the one moment that no socket can hit: once the ticket is read.
type leavingBetweenLegs struct {
	dialect.Dialect
	leave func()
}

func (d leavingBetweenLegs) Begin(p *dialect.Prompt, id dialect.ID) dialect.Attempt {
	return leavingAttempt{d.Dialect.Begin(p, id), d.leave}
}

type leavingAttempt struct {
	dialect.Attempt
	leave func()
}

func (a leavingAttempt) TakeAnswer(body []byte) (*dialect.Outcome, error) {
	defer a.leave()
	return a.Attempt.TakeAnswer(body)
}

// A ticket has one reader. It goes to a second worker only if the first cannot have had it.
func TestAVLLMTicketIsSentOnce(t *testing.T) {
	f := newFleet(t, vllmProtocol, 1, 2)
	r := f.start()
	f.context[0].intercept(func(serve http.HandlerFunc) http.HandlerFunc {
		f.generation[0].crash()
		return serve
	})
	r.expectAnswer(plain, "hi")
	expect(t, "holds", f.held(), 0)

	f.generation[1].replace(answering(http.StatusBadRequest, "too long"))
	before := f.calls()[1]
	status, _ := r.post(api.Completions, plain)
	r.stop()
	expect(t, "status, and calls with its ticket", [2]int{status, f.calls()[1] - before}, [2]int{http.StatusBadRequest, 1})
}

// The generation worker that is picked has gone, and no retry is allowed. If a probe
// finds that out first, the other serves the request. Either way it spends the ticket.
func TestAVLLMTicketThatWasNotSentIsReleased(t *testing.T) {
	f := newFleet(t, vllmProtocol, 1, 2)
	r := f.start(withRetries(0))
	f.context[0].intercept(func(serve http.HandlerFunc) http.HandlerFunc {
		f.generation[0].crash()
		return serve
	})
	r.post(api.Completions, plain)
	eventually(t, "the ticket was spent", func() bool { return f.handOvers.Load() == 1 })
	expect(t, "calls", f.calls(), [2]int{1, 1})
}

// vLLM takes a request without a model, but not everything that speaks its dialect does.
func TestTheTrialNamesAVLLMWorkersModel(t *testing.T) {
	f := newFleet(t, vllmProtocol, 1, 1)
	expect(t, "trial", f.start().get(api.HealthGeneratePath), "The workers generated a token.\n")
	for role := range 2 {
		expect(t, "model", gjson.Get(f.role(role)[0].received()[0].body, "model").Str, "m")
	}
}
