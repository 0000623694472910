package bench

import (
	"net/http"
	"strings"
	"testing"
)

func events(data ...string) string { return "data: " + strings.Join(data, "\n\ndata: ") + "\n\n" }

const (
	word   = `{"choices": [{"text": "a"}]}`
	finish = `{"choices": [{"text": "", "finish_reason": "stop"}]}`
)

func TestWhatCountsAsAToken(t *testing.T) {
	for stream, want := range map[string]int{
		events(word, word, finish, "[DONE]"):                     2,
		events(word, finish):                                     1,
		events(finish, "[DONE]"):                                 1,
		": ping\n\n" + events(word, "[DONE]"):                    1,
		events(word, `{"choices": [{"text": ""}]}`, "[DONE]"):    2,
		events(word, `{"choices": [{"delta": {}}]}`, "[DONE]"):   1,
		events(`{"choices": [{"token_ids": [1]}]}`, "[DONE]"):    1,
		events(word, `{"choices": [], "usage": null}`, "[DONE]"): 1,
		events(`{"choices": [{"delta": {"role": "assistant", "content": null, "reasoning_content": "hm"}}]}`, "[DONE]"): 1,
	} {
		var r reply
		if err := r.read(answer(http.StatusOK, stream)); err != nil || r.OutputTokens != want || len(r.GapsMs) != want-1 || !r.Uncounted {
			t.Errorf("%q gives %+v and error %v, want %d tokens", stream, r.Sample, err, want)
		}
	}
}

func TestTheServersUsageBeatsTheChunks(t *testing.T) {
	var r reply
	usage := `{"usage": {"prompt_tokens": 9, "completion_tokens": 4, "prompt_tokens_details": {"cached_tokens": 8}}}`
	if err := r.read(answer(http.StatusOK, events(word, usage, "[DONE]"))); err != nil || r.InputTokens != 9 || r.CachedTokens != 8 || r.OutputTokens != 4 || r.Uncounted {
		t.Errorf("got %+v and error %v", r.Sample, err)
	}
}

func TestABrokenStreamFailsItsRequest(t *testing.T) {
	for stream, want := range map[string]string{
		events(word): "the stream broke off: EOF",
		events(word, `{"error": {"message": "died"}}`, "[DONE]"): "the stream broke off: died",
		events(word, `{"choi`): "the stream broke off",
		events("[DONE]"):       "without a token",
		word:                   "not a stream",
	} {
		contains(t, new(reply).read(answer(http.StatusOK, stream)), want)
	}
}

func FuzzReply(f *testing.F) {
	f.Add(events(word, finish, `{"usage": {"completion_tokens": 2}}`, "[DONE]"))
	f.Fuzz(func(t *testing.T, stream string) {
		var r reply
		if err := r.read(answer(http.StatusOK, stream)); err != nil {
			r.Error = err.Error()
		}
		samples := []Sample{r.Sample}
		if _, err := (Result{Runs: []Run{{Summary: summarize(samples), Samples: samples}}}).JSON(); err != nil {
			t.Error(err)
		}
	})
}
