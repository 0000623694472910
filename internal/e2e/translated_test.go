package e2e

import (
	"bytes"
	"io"
	"net/http"
	"regexp"
	"testing"

	"github.com/tidwall/gjson"
)

func (s server) postTo(path string, r request) string {
	s.t.Helper()
	response, err := poster.Post(s.url+path, "application/json", bytes.NewReader(mustMarshal(r.with(request{"model": "m"}))))
	if err != nil {
		s.t.Fatal(err)
	}
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode != http.StatusOK {
		s.t.Fatalf("%s: status %d, %s, %v", path, response.StatusCode, body, err)
	}
	return string(body)
}

// streamedText joins what each event of a stream has at a path.
func streamedText(stream, path string) (text string) {
	for _, event := range regexp.MustCompile(`(?m)^data: (.*)$`).FindAllStringSubmatch(stream, -1) {
		text += gjson.Get(event[1], path).Str
	}
	return text
}

func TestResponsesAndMessagesGiveTheAnswerOfTheChat(t *testing.T) {
	t.Parallel()
	c := layout{}.start(t)
	sampling, turns := request{"seed": 5, "ignore_eos": true}, []request{{"role": "user", "content": "Tell me of the river and the hills."}}
	messages, responses := sampling.with(request{"messages": turns, "max_tokens": 12}), sampling.with(request{"input": turns, "max_output_tokens": 12})
	want := gjson.Parse(c.reference.postTo("/v1/chat/completions", messages))
	for _, s := range []server{c.router, c.reference} {
		for form, got := range map[string]string{
			"a message":           gjson.Get(s.postTo("/v1/messages", messages), "content.0.text").Str,
			"a streamed message":  streamedText(s.postTo("/v1/messages", messages.with(request{"stream": true})), "delta.text"),
			"a response":          gjson.Get(s.postTo("/v1/responses", responses), "output.0.content.0.text").Str,
			"a streamed response": streamedText(s.postTo("/v1/responses", responses.with(request{"stream": true})), "delta"),
		} {
			if text := want.Get("choices.0.message.content").Str; got != text || got == "" {
				t.Errorf("%s from %s is %q, want %q", form, s.url, got, text)
			}
		}
		if count := s.postTo("/v1/messages/count_tokens", request{"messages": turns}); gjson.Get(count, "input_tokens").Raw != want.Get("usage.prompt_tokens").Raw {
			t.Errorf("%s counts %s, want %s", s.url, count, want.Get("usage"))
		}
	}
	expectHandedOver(c.generation)
	c.expectClean()
}
