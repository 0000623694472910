package e2e

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/tidwall/gjson"

	"baton/internal/api"
	"baton/internal/testmodel"
)

// tap records the requests that a router sends to a worker.
type tap struct {
	mu   sync.Mutex
	seen bytes.Buffer
}

// before returns an address that leads through the tap to worker.
func (p *tap) before(worker server) string {
	forward := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: worker.address()})
	listening := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body) // a cut body fails the request
		p.mu.Lock()
		_ = r.Header.Write(&p.seen) // a buffer takes everything
		p.seen.Write(body)
		p.mu.Unlock()
		r.Body = io.NopCloser(bytes.NewReader(body))
		forward.ServeHTTP(w, r)
	}))
	worker.t.Cleanup(listening.Close)
	return listening.Listener.Addr().String()
}

func (p *tap) text() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.seen.String()
}

// startDecoy returns an address, and fails the test if anything connects to it.
func startDecoy(t *testing.T) *net.TCPAddr {
	var connections atomic.Int32
	decoy := httptest.NewUnstartedServer(http.NotFoundHandler())
	decoy.Config.ConnState = func(net.Conn, http.ConnState) { connections.Add(1) }
	decoy.Start()
	t.Cleanup(func() {
		if decoy.Close(); connections.Load() > 0 {
			t.Error("something connected to the decoy")
		}
	})
	return decoy.Listener.Addr().(*net.TCPAddr)
}

func withAddress(state []byte, address string) []byte {
	return bytes.Replace(state, []byte(gjson.GetBytes(state, "address").Str), []byte(address), 1)
}

// resealed mends the checksum of an opaque state that a test has edited.
func resealed(state []byte) []byte {
	members, _, _ := bytes.Cut(state, []byte(`,"checksum":`))
	return fmt.Appendf(nil, `%s,"checksum":"%08x"}`, members, crc32.ChecksumIEEE(members))
}

// redirected is a generation request with its handle edited to name address: as it is, and with its checksum mended.
func redirected(t *testing.T, r request, address string) (damaged, mended request) {
	params := r["disaggregated_params"].(request)
	state, err := base64.StdEncoding.DecodeString(gjson.ParseBytes(params["encoded_opaque_state"].(jsontext.Value)).Str)
	if err != nil {
		t.Fatal(err)
	}
	with := func(state []byte) request {
		return r.with(request{"disaggregated_params": params.with(request{"encoded_opaque_state": state})})
	}
	return with(withAddress(state, address)), with(resealed(withAddress(state, address)))
}

// K1: a client's hand-over fields and routing headers name a decoy. They are discarded in every flow.
func TestK1_AClientCannotNameAnAddress(t *testing.T) {
	decoy := startDecoy(t)
	c := layout{}.start(t)
	r := randomPrompt(1, 40).with(request{"max_tokens": 4})
	want := c.reference.mustAsk(r).outcome
	_, mended := redirected(t, askContextFirst(c.reference, r, 1<<40), decoy.String())
	header := http.Header{api.RequestHeader: {"seed=1&id=mine&time_ms=1&ticket=mine"}, api.SignatureHeader: {"mine"}}
	for _, name := range []string{"X-Prefiller-Host-Port", "X-Prefiller-Url", "X-Gateway-Destination-Endpoint", "X-Forwarded-Host"} {
		header.Set(name, decoy.String())
	}

	var seen tap
	context, generation := []string{seen.before(c.context)}, []string{seen.before(c.generation)}
	for _, router := range []server{
		startRouter(t, context, generation),
		startRouter(t, context, generation, routerYAML{top: generationFirst}),
		startRouter(t, generation, generation),
	} {
		router = router.withHeader(header)
		for _, params := range []any{mended["disaggregated_params"], request{"request_type": "generation_only", "ctx_info_endpoint": "tcp://" + decoy.String()}} {
			for _, form := range r.with(request{"disaggregated_params": params}).forms() {
				router.expect(form, want)
				if body, _ := router.read(t.Context(), form); strings.Contains(body, "disaggregated_params") || strings.Contains(body, "mine") {
					t.Errorf("the answer shows internals: %s", body)
				}
			}
		}
		router.expect(r.with(request{"kv_transfer_params": request{"remote_host": decoy.String()}}), want)
		router.expect(r.with(request{"bootstrap_host": decoy.String(), "bootstrap_port": decoy.Port}), want)
	}
	if text := seen.text(); strings.Contains(text, decoy.String()) || strings.Contains(text, "mine") {
		t.Errorf("a worker was sent what the client named:\n%s", text)
	}
	c.expectClean()
}

// K1: a generation worker is sent a handle that names a decoy. With a key, the true handle's signature does not help.
func TestK1_AnAlteredHandleIsRefused(t *testing.T) {
	decoy := startDecoy(t)
	model := testmodel.Dir(t, "llama")
	trusting, keyed := startWorker(t, model, ""), startWorker(t, model, signed)
	r := askContextFirst(trusting, randomPrompt(1, 40).with(request{"max_tokens": 4}), 1<<40)
	damaged, mended := redirected(t, r, decoy.String())
	trusting.expectRefusal(damaged, "encoded_opaque_state")

	bearer := []string{"Bearer " + signingKey}
	signing := keyed.withHeader(http.Header{"Authorization": bearer, api.SignatureHeader: {api.Sign(signingKey, mustMarshal(r["disaggregated_params"]))}})
	for _, worker := range []server{keyed, keyed.withHeader(http.Header{"Authorization": bearer}), signing} {
		_, err := worker.ask(mended)
		if refused, ok := errors.AsType[*refusal](err); !ok || refused.status != http.StatusUnauthorized {
			t.Errorf("got %v, want a 401", err)
		}
	}
	signing.mustAsk(r)
	expectHandedOver(keyed)
}

// K2: two requests at once carry the same id. Each gets its own answer, and cancelling one spares the other.
func TestK2_AClientsIDNamesNothing(t *testing.T) {
	for name, style := range styles {
		t.Run(name, func(t *testing.T) {
			c := layout{router: routerYAML{top: style}}.start(t)
			router := c.router.withHeader(http.Header{
				"X-Request-Id": {"same"}, "X-Correlation-Id": {"same"}, api.RequestHeader: {api.NewEntry(api.Completions).Header()},
			})
			same := request{"max_tokens": 300, "user": "same", "disaggregated_params": request{"request_type": "context_only", "disagg_request_id": 1 << 41}}
			var clients sync.WaitGroup
			for i := range 6 {
				r := randomPrompt(i, 60)
				want := c.reference.mustAsk(r.with(request{"max_tokens": 300})).outcome
				clients.Go(func() { router.expect(r.with(same).forms()[i%2], want) })
			}
			for i := range 3 {
				clients.Go(func() { router.abandon(randomPrompt(10+i, 60).with(same).streamed()) })
			}
			clients.Wait()
			expectHandedOver(c.generation)
			c.expectClean()
		})
	}
}

// abandon hangs up as soon as the answer has begun.
func (s server) abandon(r request) {
	ctx, cancel := context.WithCancel(s.t.Context())
	defer cancel()
	if response, err := s.post(ctx, r); err == nil {
		_ = response.Body.Close() // it was not even read
	}
}
