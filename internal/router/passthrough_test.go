package router

import (
	"net/http"
	"strings"
	"testing"

	"baton/internal/api"
	"baton/internal/telemetry"
)

func TestOtherRoutesPassToOneWorker(t *testing.T) {
	inEachProtocol(t, func(t *testing.T, p protocol) {
		f := newFleet(t, p, 1, 2)
		f.generation[0].replace(resetting)
		f.generation[1].replace(func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Content-Type", "application/octet-stream")
			answering(http.StatusOK, r.URL.RequestURI()+" "+bodyOf(r))(w, r)
		})
		r := f.start()
		const body = `{"input": [1.0, 9007199254740993], "n":500, "priority":7, "stream":"odd"}`
		for _, path := range []api.Endpoint{"/v1/embeddings", "/tokenize?a=b"} {
			response := r.stream(path, body)
			expect(t, "answer", response.Header.Get("Content-Type")+" "+r.rest(response), "application/octet-stream "+string(path)+" "+body)
		}
		const refusal = `{"type":"error","error":{"message":"no"}}`
		f.generation[1].replace(answering(http.StatusUnprocessableEntity, refusal))
		if status, answer := r.post("/v1/rerank", `{}`); status != http.StatusUnprocessableEntity || answer != refusal {
			t.Errorf("got %d %s", status, answer)
		}
		before := f.calls()
		for path, body := range map[api.Endpoint]string{
			"/sleep": `{}`, "/v1/load_lora_adapter": `{}`, "/v1/responses/..%2F..%2Fsleep/cancel": ``, "/tokenize": `{"chat_template":"a"}`, "/v1/embeddings": ``,
		} {
			if status, _ := r.post(path, body); status/100 != 4 {
				t.Errorf("%s: got %d", path, status)
			}
		}
		expect(t, "calls", f.calls(), [2]int{0, before[1]})
		f.expectIdle(r)
	})
}

func TestAPassedStreamKeepsItsEventsAndSaysIfItIsCut(t *testing.T) {
	const event = "event: response.created\ndata: {}\n\n"
	f := newFleet(t, vllmProtocol, 1, 1)
	r := f.start()
	stream := func(next http.HandlerFunc) string {
		f.generation[0].replace(func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Content-Type", "text/event-stream; charset=utf-8")
			next(w, r)
		})
		_, stream := r.post("/v1/responses", `{"input":"hi","stream":true}`)
		return stream
	}
	expect(t, "stream", stream(answering(http.StatusOK, event+event)), event+event)
	failure, ok := strings.CutPrefix(stream(aborting(event)), event+"event: error\ndata: ")
	expect(t, "an error event follows", ok, true)
	expectError(t, failure, f.generation[0].address())
}

func TestAStoredResponseIsFoundOnItsWorker(t *testing.T) {
	f := newFleet(t, vllmProtocol, 0, 3)
	for _, w := range f.generation {
		w.replace(answering(http.StatusNotFound, "unknown"))
	}
	r := f.start()
	if status, answer := r.post("/v1/responses/resp_1/cancel", ""); status != http.StatusNotFound || answer != "unknown" || f.calls()[1] != 3 {
		t.Errorf("got %d %s after %v calls", status, answer, f.calls())
	}
	r.post("/v1/embeddings", `{"previous_response_id":"resp_1"}`)
	expect(t, "calls, since no other route seeks", f.calls()[1], 4)
	f.generation[1].replace(answering(http.StatusOK, "found"))
	for range 3 {
		_, answer := r.post("/v1/responses", `{"previous_response_id":"resp_1"}`)
		expect(t, "answer", answer, "found")
	}
}

func TestNoRecordTellsTheIDOfAStoredResponse(t *testing.T) {
	const path = "/v1/responses/resp_secret/cancel"
	f := newFleet(t, vllmProtocol, 0, 1)
	f.generation[0].replace(func(w http.ResponseWriter, r *http.Request) { answering(http.StatusOK, r.URL.Path)(w, r) })
	r := f.start()
	_, answer := r.post(path, "")
	expect(t, "the worker's path", answer, path)
	if records := r.get(telemetry.RequestsPath); strings.Contains(records, "resp_secret") || !strings.Contains(records, "/v1/responses/{id}/cancel") {
		t.Errorf("the records are %s", records)
	}
}
