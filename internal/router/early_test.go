package router

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"baton/internal/api"
	"baton/internal/router/failover"
	"baton/internal/router/placement"
)

// after holds a call back until the other leg has come.
func after(other <-chan struct{}, next http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		<-other
		next(w, r)
	}
}

// Both legs are sent at once, and one fails while the other waits for it.
func TestC1_OneLegsFailureCancelsTheOther(t *testing.T) {
	for name, c := range map[string]struct {
		leg     int
		failure http.HandlerFunc
		status  int
	}{
		"context dies":            {0, resetting, http.StatusBadGateway},
		"context refuses":         {0, answering(http.StatusBadRequest, ""), http.StatusBadRequest},
		"generation refuses":      {1, answering(http.StatusBadRequest, ""), http.StatusBadRequest},
		"generation stream fails": {1, answering(http.StatusOK, `data: {"error":"no"}`+"\n\n"), http.StatusBadGateway},
	} {
		t.Run(name, func(t *testing.T) {
			waiting, cancelled := make(chan struct{}), make(chan struct{})
			var legs [2]http.HandlerFunc
			legs[c.leg], legs[1-c.leg] = after(waiting, c.failure), func(_ http.ResponseWriter, r *http.Request) {
				close(waiting)
				<-r.Context().Done()
				close(cancelled)
			}
			r, contextWorker, _ := startPair(t, baton, legs[0], legs[1], generationFirst)
			status, _ := r.post(api.Completions, streamed)
			expect(t, "status", status, c.status)
			receive(t, cancelled)
			expect(t, "released", receive(t, contextWorker.released), ticketOf(t, receive(t, contextWorker.calls)))
			r.expectMetric([]string{"gen", "ctx"}[c.leg]+"_error_requests_total", 0)
		})
	}
}

func TestTheContextLegsRefusalBeatsAnEarlierAnswer(t *testing.T) {
	answered := make(chan struct{})
	r, _, _ := startPair(t, baton, after(answered, answering(http.StatusBadRequest, "too long")), func(w http.ResponseWriter, _ *http.Request) {
		write(w, chunk+done)
		close(answered)
	}, generationFirst)
	status, body := r.post(api.Completions, streamed)
	expect(t, "status", status, http.StatusBadRequest)
	expectError(t, body, "too long")
}

func TestAStaleEndpointIsFetchedAgain(t *testing.T) {
	recomputing := withHandOver(api.HandOverRecomputed, answering(http.StatusOK, chunk+done))
	for _, sign := range []http.HandlerFunc{recomputing, answering(http.StatusInternalServerError, "")} {
		r, contextWorker, generationWorker := startPair(t, baton, holding, inTurn(sign, receiving), generationFirst)
		contextWorker.endpoint.Store("second")
		r.post(api.Completions, streamed)
		receive(t, generationWorker.calls)
		r.post(api.Completions, streamed)
		expect(t, "endpoint", gjson.Get(receive(t, generationWorker.calls).body, "disaggregated_params.ctx_info_endpoint").Str, "second")
	}
}

func TestAnEndpointIsTrustedOnlyForAWhile(t *testing.T) {
	restarted := newStandIn(t, foreign, holding)
	cfg := configure(restarted.address(), restarted.address())
	generationFirst(&cfg)
	r, err := newRouter(cfg, quiet)
	if err != nil {
		t.Fatal(err)
	}
	defer r.client.close()
	r.roster.view.Store(&view{Fleet: failover.Fleet{Context: make([]failover.Worker, 1)}})
	w := newWorker(restarted.address(), func() {})
	first, err := r.profileOf(t.Context(), w, placement.Context)
	expect(t, "error", err, nil)
	restarted.endpoint.Store("second")
	for _, wantSame := range []bool{true, false} {
		profile, err := r.profileOf(t.Context(), w, placement.Context)
		expect(t, "the same profile", profile == first && err == nil, wantSame)
		w.known.Store(&learned{profile, w.known.Load().at.Add(-endpointLifetime)})
	}
}

func TestGenerationFirstNeedsServerInfo(t *testing.T) {
	bare := httptest.NewServer(answering(http.StatusOK, `{"disaggregated_params":null}`))
	defer bare.Close()
	fit, old := newStandIn(t, foreign, holding).address(), newStrictWorker(t, oldRevision, "", nil).address
	for says, pair := range map[string][2]string{
		"context worker at " + old + " cannot serve: it has no /server_info":    {old, fit},
		"generation worker at " + old + " cannot serve: it has no /server_info": {fit, old},
		"has no ctx_info_endpoint": {bare.Listener.Addr().String(), fit},
	} {
		cfg := configure(pair[0], pair[1])
		generationFirst(&cfg)
		if err := Run(t.Context(), cfg, quiet); err == nil || !strings.Contains(err.Error(), says) {
			t.Errorf("got %v, want %q", err, says)
		}
	}
}
