package router

import (
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/tidwall/gjson"

	"baton/internal/api"
)

// echoing ends each request in the context phase, with two choices that repeat its prompt.
func echoing(w http.ResponseWriter, r *http.Request) {
	prompt := gjson.Get(bodyOf(r), "prompt").Str
	write(w, fmt.Sprintf(`{"id":"%[1]s","choices":[{"index":0,"text":"%[1]s0","finish_reason":"stop"},{"index":1,"text":"%[1]s1","finish_reason":"stop"}],"usage":%[2]s}`, prompt, usage))
}

// A list of two prompts with n = 2 gives four choices, each continuing its own prompt, and the usage of both.
func TestF7_AListIsSplitAndMerged(t *testing.T) {
	const (
		members = `{"model":"m","prompt":["a","b"],"n":2`
		total   = `[4,2,6,2]`
		counts  = `usage.[prompt_tokens,completion_tokens,total_tokens,prompt_tokens_details.cached_tokens]`
	)
	r, contextWorker, _ := startPair(t, baton, echoing, holding)
	_, body := r.post(api.Completions, members+`}`)
	expect(t, "answer", gjson.Get(body, "[choices.#.index,choices.#.text,"+counts+"]").Raw, `[[0,1,2,3],["a0","a1","b0","b1"],`+total+`]`)

	first, _ := api.ParseEntry(receive(t, contextWorker.calls).header.Get(api.RequestHeader))
	second, _ := api.ParseEntry(receive(t, contextWorker.calls).header.Get(api.RequestHeader))
	expect(t, "same ticket", first.Ticket == second.Ticket, false)
	second.Ticket = first.Ticket
	expect(t, "the rest of the entry", second, first)

	_, stream := r.post(api.Completions, members+`,"stream":true,"stream_options":{}}`)
	events, ended := strings.CutSuffix(stream, done)
	chunks := gjson.Parse("[" + strings.ReplaceAll(strings.TrimPrefix(events, "data: "), "data: ", ",") + "]").Array()
	if !ended || len(chunks) != 5 {
		t.Fatalf("the stream is %s", stream)
	}
	var texts [4]string
	for _, c := range chunks[:4] {
		texts[c.Get("choices.0.index").Int()] = c.Get("choices.0.text").Str
		expect(t, "id", c.Get("id").Str, chunks[4].Get("id").Str)
	}
	expect(t, "texts", texts, [4]string{"a0", "a1", "b0", "b1"})
	expect(t, "last chunk", chunks[4].Get("[choices,"+counts+"]").Raw, `[[],`+total+`]`)
}

func TestAListsFanOutIsBounded(t *testing.T) {
	var active atomic.Int32
	full := make(chan struct{})
	fill := sync.OnceFunc(func() { close(full) })
	r, _, _ := startPair(t, baton, func(w http.ResponseWriter, r *http.Request) {
		if now := active.Add(1); now > fanOut {
			t.Errorf("%d calls at once", now)
		} else if now == fanOut {
			fill()
		}
		<-full
		active.Add(-1)
		echoing(w, r)
	}, holding)
	_, body := r.post(api.Completions, `{"n":2,"prompt":["a"`+strings.Repeat(`,"a"`, 3*fanOut-1)+`]}`)
	expect(t, "choices", gjson.Get(body, "choices.#").Int(), 6*fanOut)
}

func TestOnePromptsRefusalIsTheListsStatusAndEndsTheRest(t *testing.T) {
	streaming := make(chan struct{})
	r, contextWorker, _ := startPair(t, baton, func(w http.ResponseWriter, r *http.Request) {
		if gjson.Get(bodyOf(r), "prompt").Str == "good" {
			holding(w, r)
			return
		}
		after(streaming, answering(http.StatusBadRequest, `{"error":{"message":"prompt: too long","param":"prompt"}}`))(w, r)
	}, func(w http.ResponseWriter, r *http.Request) {
		write(w, chunk)
		close(streaming)
		<-r.Context().Done()
	})
	status, body := r.post(api.Completions, `{"prompt":["good","bad"],"stream":true}`)
	expect(t, "status", status, http.StatusBadRequest)
	expect(t, "error", gjson.Get(body, "error.[param,message]").Raw, `["prompt[1]","prompt[1]: too long"]`)
	receive(t, contextWorker.released)
}
