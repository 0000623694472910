package router

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"baton/internal/api"
)

func expectError(t *testing.T, body string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(gjson.Get(body, "error.message").Str, part) {
			t.Errorf("%q is not an error that says %q", body, part)
		}
	}
}

// expectErrorEvent wants one chunk, then an error and nothing more.
func expectErrorEvent(t *testing.T, stream string, parts ...string) {
	t.Helper()
	event, ok := strings.CutPrefix(stream, chunk+"data: ")
	if !ok || !strings.HasSuffix(event, "\n\n") || !gjson.Valid(event) {
		t.Errorf("the stream is %q", stream)
	}
	expectError(t, event, parts...)
}

// A worker's 400 reaches the client with its status and message, from either leg, streamed or not.
func TestH1_RefusalsKeepStatusAndMessage(t *testing.T) {
	refusing := answering(http.StatusBadRequest, `{"object":"error","message":"too long","type":"BadRequestError","param":null,"code":"context_length_exceeded"}`)
	for _, legs := range [][2]http.HandlerFunc{{refusing, holding}, {holding, refusing}} {
		r, contextWorker, _ := startPair(t, foreign, legs[0], legs[1], withRetries(3))
		for _, request := range []string{plain, streamed} {
			status, body := r.post(api.Completions, request)
			expect(t, "status", status, http.StatusBadRequest)
			expect(t, "error", gjson.Get(body, "{error}").Raw, `{"error":{"message":"too long","type":"invalid_request_error","param":null,"code":"context_length_exceeded"}}`)
		}
		expect(t, "calls", len(contextWorker.calls), 2)
	}
}

func TestOtherStatusesBlameTheWorker(t *testing.T) {
	for from, want := range map[int]int{302: 502, 401: 502, 408: 502, 429: 503, 500: 502, 503: 503} {
		r, _, generationWorker := startPair(t, foreign, holding, answering(from, "not now"))
		status, body := r.post(api.Completions, streamed)
		expect(t, "status", status, want)
		expectError(t, body, "generation worker at "+generationWorker.address(), "not now")
	}
}

func TestUnreachableWorkerIsNamed(t *testing.T) {
	r, contextWorker, _ := startPair(t, foreign, holding, holding)
	contextWorker.Close()
	status, body := r.post(api.Completions, plain)
	expect(t, "status", status, http.StatusBadGateway)
	expectError(t, body, "context worker at "+contextWorker.address())
}

func aborting(first string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		write(w, first)
		panic(http.ErrAbortHandler)
	}
}

func TestCutStreamsNeverLookComplete(t *testing.T) {
	for says, upstream := range map[string]http.HandlerFunc{
		"ended before [DONE]": answering(http.StatusOK, chunk),
		"connection broke":    aborting(chunk + `data: {"choi`),
		"out of luck":         answering(http.StatusOK, chunk+`data: {"error":{"message":"out of luck"}}`+"\n\n"+done),
	} {
		r, _, generationWorker := startPair(t, foreign, holding, upstream)
		_, stream := r.post(api.Completions, streamed)
		expectErrorEvent(t, stream, says, generationWorker.address())
	}
}

func TestFailureBeforeTheFirstChunkIsAStatus(t *testing.T) {
	r, _, _ := startPair(t, foreign, holding, aborting(": ping\n\n"))
	for _, request := range []string{plain, streamed} {
		status, body := r.post(api.Completions, request)
		expect(t, "status", status, http.StatusBadGateway)
		expectError(t, body, "connection broke")
	}
}

func ticketOf(t *testing.T, c call) string {
	t.Helper()
	entry, err := api.ParseEntry(c.header.Get(api.RequestHeader))
	if err != nil {
		t.Fatal(err)
	}
	return entry.Ticket
}

// Whatever ends a request, its hold is released unless it was received or cannot exist.
func TestA3_HoldsAreReleased(t *testing.T) {
	complete := answering(http.StatusOK, chunk+done)
	for name, c := range map[string]struct {
		onContext, onGeneration http.HandlerFunc
		released                bool
	}{
		"received":            {holding, withHandOver(api.HandOverReceived, complete), false},
		"context refuses":     {answering(http.StatusBadRequest, ""), complete, false},
		"context answer cut":  {aborting(`{"id"`), complete, true},
		"context answer bad":  {answering(http.StatusOK, `{}`), complete, true},
		"generation refuses":  {holding, answering(http.StatusBadRequest, ""), true},
		"generation dies":     {holding, aborting(""), true},
		"generation says not": {holding, complete, true},
	} {
		t.Run(name, func(t *testing.T) {
			r, contextWorker, _ := startPair(t, baton, c.onContext, c.onGeneration)
			r.post(api.Completions, streamed)
			if c.released {
				expect(t, "ticket", receive(t, contextWorker.released), ticketOf(t, receive(t, contextWorker.calls)))
			}
			r.stop()
			expect(t, "further releases", len(contextWorker.released), 0)
		})
	}
}

func TestRecomputedHoldIsReleasedWhileTheStreamGoesOn(t *testing.T) {
	r, contextWorker, _ := startPair(t, baton, holding, withHandOver(api.HandOverRecomputed, stalling(chunk)))
	r.stream(api.Completions, streamed)
	expect(t, "ticket", receive(t, contextWorker.released), ticketOf(t, receive(t, contextWorker.calls)))
}

// The client hangs up during each leg in turn: that leg is cancelled, and the hold released.
func TestA1_ClientHangsUp(t *testing.T) {
	for leg := range 2 {
		reached, cancelled := make(chan struct{}), make(chan struct{})
		legs := [2]http.HandlerFunc{holding, holding}
		legs[leg] = func(_ http.ResponseWriter, r *http.Request) {
			close(reached)
			<-r.Context().Done()
			close(cancelled)
		}
		r, contextWorker, _ := startPair(t, baton, legs[0], legs[1])
		ctx, hangUp := context.WithCancel(t.Context())
		go func() { <-reached; hangUp() }()
		if _, err := r.open(ctx, http.MethodPost, string(api.Completions), streamed); !errors.Is(err, context.Canceled) {
			t.Fatalf("got %v", err)
		}
		receive(t, cancelled)
		expect(t, "ticket", receive(t, contextWorker.released), ticketOf(t, receive(t, contextWorker.calls)))
		expect(t, "no error is counted", strings.Contains(r.get(api.MetricsPath), "\ninternal_errors_total 0\n"), true)
	}
}

func TestShutdownEndsStreamsAndReleasesHolds(t *testing.T) {
	r, contextWorker, _ := startPair(t, baton, holding, stalling(chunk))
	response := r.stream(api.Completions, streamed)
	r.stop()
	expectErrorEvent(t, r.rest(response), "shutting down")
	expect(t, "ticket", receive(t, contextWorker.released), ticketOf(t, receive(t, contextWorker.calls)))
}

func TestSilentWorkerTimesOut(t *testing.T) {
	silent := newStandIn(t, foreign, stalling(""))
	cfg := configure(silent.address(), silent.address())
	cfg.RequestTimeout = 100 * time.Millisecond
	status, body := start(t, cfg).post(api.Completions, plain)
	expect(t, "status", status, http.StatusGatewayTimeout)
	expectError(t, body, silent.address(), "--request_timeout")
}
