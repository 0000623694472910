package e2e

import (
	"bytes"
	"context"
	"encoding/base64"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/tidwall/gjson"
	"github.com/tidwall/sjson"

	"baton/internal/testmodel"
	"baton/internal/testproc"
	"baton/internal/transfer/transfertest"
)

// gate stands between the router and a generation worker, so that a test can
// keep a request between the two legs or in the middle of its transfer.
type gate struct {
	t       *testing.T
	stallAt atomic.Value // a stage's name
	stalled chan struct{}
	forward http.Handler
}

func startGate(t *testing.T, generation server) (*gate, string) {
	target := &url.URL{Scheme: "http", Host: generation.address()}
	g := &gate{t: t, stalled: make(chan struct{}, 1), forward: testproc.Duplex(&httputil.ReverseProxy{
		Rewrite:      func(r *httputil.ProxyRequest) { r.SetURL(target) },
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) },
	})}
	listening := httptest.NewServer(g)
	t.Cleanup(listening.Close)
	return g, listening.Listener.Addr().String()
}

func (g *gate) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.URL.Path != "/v1/completions" {
		g.forward.ServeHTTP(w, r)
		return
	}
	body, _ := io.ReadAll(r.Body)
	switch g.stallAt.Swap("") {
	case "between the legs":
		g.stalled <- struct{}{}
		<-r.Context().Done()
		return
	case "mid-transfer":
		const field = "disaggregated_params.encoded_opaque_state"
		state, _ := base64.StdEncoding.DecodeString(gjson.GetBytes(body, field).Str)
		state = resealed(withAddress(state, g.stallTransfer(gjson.GetBytes(state, "address").Str)))
		body, _ = sjson.SetBytes(body, field, base64.StdEncoding.EncodeToString(state))
	}
	r.Body, r.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
	g.forward.ServeHTTP(w, r)
}

// stallTransfer returns an address that leads to the sender, and passes on only its first bytes.
func (g *gate) stallTransfer(senderAddress string) string {
	pause, _ := transfertest.Pause(g.t)
	relay := transfertest.StartRelay(g.t, senderAddress, 4000, pause)
	go func() {
		<-relay.Reached
		g.stalled <- struct{}{}
	}()
	return relay.Address
}

// A1: the client disconnects at each stage in turn, until the prompts total ten times the pool.
func TestA1_ADisconnectAtAnyStageStopsTheWorkAndFreesTheBlocks(t *testing.T) {
	// With this many positions, even the tiny model takes many seconds for a prompt or an answer.
	const pool, long, short = 1 << 16, 65_000, 100
	model := testmodel.Copy(t, "llama")
	editJSON(t, model, "config.json", func(config map[string]any) { config["max_position_embeddings"] = pool })
	const yaml = "max_num_tokens: 64\nkv_cache_config: {max_tokens: 65536}\ncache_transceiver_config: {backend: TCP}"
	c := cluster{t: t, context: startWorker(t, model, yaml), generation: startWorker(t, model, yaml)}
	gate, gateAddress := startGate(t, c.generation)
	c.router = startRouter(t, []string{c.context.address()}, []string{gateAddress})

	sent := 0
	begin := func(length int, stream bool) (disconnect func()) {
		sent += length
		ctx, cancel := context.WithCancel(t.Context())
		r := randomPrompt(sent, length).with(request{"stream": stream, "max_tokens": long})
		var client sync.WaitGroup
		client.Go(func() {
			if body, err := c.router.read(ctx, r); ctx.Err() == nil {
				t.Errorf("the request ended by itself: %.200s %v", body, err)
			}
		})
		return func() { cancel(); client.Wait() }
	}
	for round := 0; sent < 10*pool; round++ {
		stream := round%2 == 0
		prefilled := c.context.metric(generatedTokens)
		midPrefill := begin(long, stream)
		c.context.await(pinnedBlocks, positive)
		queued := begin(long, stream)
		c.context.await(waiting, positive)
		queued()
		c.context.await(waiting, zero)
		midPrefill()
		c.context.await(pinnedBlocks, zero)
		if c.context.metric(generatedTokens) != prefilled {
			t.Fatal("an abandoned prompt was read to its end")
		}

		for _, stage := range []string{"between the legs", "mid-transfer"} {
			gate.stallAt.Store(stage)
			disconnect := begin(short, stream)
			<-gate.stalled
			// The hold of the request before may outlive its answer by a moment.
			c.context.await(holds, func(count float64) bool { return count == 1 })
			disconnect()
			c.expectClean()
		}

		before := c.generation.metric(generatedTokens)
		midDecode := begin(short, stream)
		c.generation.await(generatedTokens, func(tokens float64) bool { return tokens > before+3 })
		midDecode()
		c.expectClean()
		if c.generation.metric(generatedTokens) >= before+long {
			t.Fatal("an abandoned answer was written to its end")
		}
	}
}

// A2: holds that nobody fetches fill the pool, and expire although the worker has nothing to run.
func TestA2_UnfetchedHoldsExpire(t *testing.T) {
	c := layout{context: "kv_cache_config: {max_tokens: 256}\ncache_transceiver_config: {kv_transfer_timeout_ms: 1000}"}.start(t)
	for seed := range 4 {
		contextLeg := randomPrompt(seed, 64).with(request{"disaggregated_params": request{"request_type": "context_only"}})
		if _, err := c.context.read(t.Context(), contextLeg); err != nil {
			t.Fatal(err)
		}
	}
	c.context.await("baton_kv_holds_expired_total", func(expired float64) bool { return expired == 4 })
	c.expectClean()
}

// A3 and H1: a worker refuses a prompt. The client sees why, there is no retry, and no hold is left.
func TestA3_H1_ARefusalReachesTheClientAndReleasesTheHold(t *testing.T) {
	c := layout{context: "max_seq_len: 200", generation: "max_seq_len: 100"}.start(t)
	c.router.expectRefusal(randomPrompt(1, 250), "250 tokens, limit is 199")
	c.router.expectRefusal(randomPrompt(2, 150), "150 tokens, limit is 99")
	if first, second := c.router.metric("ctx_total_requests_total"), c.router.metric("gen_total_requests_total"); first != 4 || second != 2 {
		t.Errorf("%g context and %g generation calls, want 4 and 2", first, second)
	}
	c.expectClean()
}

// B1: prompts fill the generation worker's 10 blocks exactly, and each needs more room to generate.
func TestB1_AFullPoolDoesNotDeadlock(t *testing.T) {
	c := layout{generation: "kv_cache_config: {max_tokens: 320}"}.start(t)
	for _, count := range []int{2, 50} {
		requests, want := make([]request, count), make([]outcome, count)
		for i := range count {
			requests[i] = randomPrompt(count+i, []int{6 * 32, 4 * 32}[i%2]).with(request{"max_tokens": 70, "logprobs": 1})
			want[i] = c.reference.mustAsk(requests[i]).outcome
		}
		var clients sync.WaitGroup
		for i, r := range requests {
			clients.Go(func() { c.router.expect(r.forms()[i/2%2], want[i]) })
		}
		clients.Wait()
	}
	expectHandedOver(c.generation)
	c.expectClean()
}

// B2: a prompt is within the model's limit, but larger than a worker's whole pool.
func TestB2_APromptLargerThanThePoolIsRefused(t *testing.T) {
	const small = "kv_cache_config: {max_tokens: 128}"
	for _, l := range []layout{{context: small}, {generation: small}} {
		c := l.start(t)
		c.router.expectRefusal(randomPrompt(1, 129), "129 tokens, limit is 128")
		c.expectReference(randomPrompt(2, 20).with(request{"max_tokens": 5}))
		c.expectClean()
	}
}
