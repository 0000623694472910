package e2e

import (
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"regexp"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tidwall/gjson"
	"github.com/tidwall/sjson"

	"baton/internal/api"
	"baton/internal/telemetry"
	"baton/internal/testproc"
	"baton/internal/transfer/transfertest"
)

// meddler stands between the router and a worker. It can make the worker's clock seem ahead, and tamper with a call.
type meddler struct {
	address string
	tamper  atomic.Pointer[tampering]
	// writesLate simulates a worker that is slow to write its first text, and tells so.
	writesLate atomic.Bool
}

// tampering changes a request to generate, and may return something to do before its answer is passed on.
type tampering func(r *http.Request) (beforeAnswer func())

type beforeAnswerKey struct{}

var reportedTime = regexp.MustCompile(`("\w+_(?:ts|time|start|end)":)(\d[\d.e+]*)`)

func startMeddler(t *testing.T, worker server, lead float64) *meddler {
	m := &meddler{}
	forward := testproc.Duplex(&httputil.ReverseProxy{
		Rewrite:      func(r *httputil.ProxyRequest) { r.SetURL(&url.URL{Scheme: "http", Host: worker.address()}) },
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) },
		ModifyResponse: func(response *http.Response) error {
			if wait, _ := response.Request.Context().Value(beforeAnswerKey{}).(func()); wait != nil {
				wait()
			}
			writing := 0.0
			if m.writesLate.Load() {
				writing = injected.Seconds()
				answerLater(response.Header)
			}
			if path := response.Request.URL.Path; path == telemetry.ClockPath || path == telemetry.PerfMetricsPath {
				return advanceTimes(response, lead, writing)
			}
			return nil
		},
	})
	listening := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if tamper := m.tamper.Load(); tamper != nil && r.URL.Path == string(api.Completions) {
			beforeAnswer := (*tamper)(r)
			r = r.WithContext(context.WithValue(r.Context(), beforeAnswerKey{}, beforeAnswer))
		}
		forward.ServeHTTP(w, r)
	}))
	t.Cleanup(listening.Close)
	m.address = listening.Listener.Addr().String()
	return m
}

func answerLater(header http.Header) {
	if timeline, err := telemetry.ParseTimeline(header.Get(telemetry.TimelineHeader), time.Now()); err == nil {
		time.Sleep(injected)
		timeline.Answered = timeline.Answered.Add(injected)
		header.Set(telemetry.TimelineHeader, timeline.Header())
	}
}

func advanceTimes(response *http.Response, lead, writing float64) error {
	body, err := io.ReadAll(response.Body)
	body = reportedTime.ReplaceAllFunc(body, func(member []byte) []byte {
		parts := reportedTime.FindSubmatch(member)
		at := gjson.ParseBytes(parts[2]).Num + lead
		if string(parts[1]) == `"answered_time":` {
			at += writing
		}
		return fmt.Appendf(nil, "%s%.7f", parts[1], at)
	})
	err = cmp.Or(err, response.Body.Close())
	response.Body, response.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
	response.Header.Del("Content-Length")
	return err
}

func lateCall(*http.Request) func() { time.Sleep(injected); return nil }

func lateAnswer(*http.Request) func() { return func() { time.Sleep(injected) } }

// lateBody keeps a worker at reading the request.
func lateBody(r *http.Request) func() {
	r.Body = io.NopCloser(io.MultiReader(pause{}, r.Body))
	return nil
}

type pause struct{}

func (pause) Read([]byte) (int, error) { time.Sleep(injected); return 0, io.EOF }

// throughRelay leads a hand-over through a relay, which has a fault after that many of the sender's bytes.
func throughRelay(t *testing.T, after int64, fault transfertest.Fault) tampering {
	return func(r *http.Request) func() {
		const field = "disaggregated_params.encoded_opaque_state"
		body, _ := io.ReadAll(r.Body)
		state, _ := base64.StdEncoding.DecodeString(gjson.GetBytes(body, field).Str)
		relay := transfertest.StartRelay(t, gjson.GetBytes(state, "address").Str, after, fault)
		body, _ = sjson.SetBytes(body, field, base64.StdEncoding.EncodeToString(resealed(withAddress(state, relay.Address))))
		r.Body, r.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
		return nil
	}
}

func lateThen(carryOn bool) transfertest.Fault {
	return func(io.Writer, io.Reader) bool { time.Sleep(injected); return carryOn }
}

// withFullPool has a hold take all 256 tokens of a worker's pool for the first while of a call.
func withFullPool(worker server) tampering {
	return func(*http.Request) func() {
		entry := api.NewEntry(api.Completions)
		filler := randomPrompt(0, 250).with(request{"disaggregated_params": request{"request_type": "context_only"}})
		if _, err := worker.withHeader(http.Header{api.RequestHeader: {entry.Header()}}).read(worker.t.Context(), filler); err != nil {
			worker.t.Error(err)
		}
		time.AfterFunc(injected, func() { worker.call(http.MethodDelete, api.HoldsPath+entry.Ticket, "") })
		return nil
	}
}
