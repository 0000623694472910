package e2e

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"net/http"
	"reflect"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
)

// request is a body. It goes to the chat route if it has messages.
type request map[string]any

func (r request) with(more request) request {
	merged := maps.Clone(r)
	maps.Copy(merged, more)
	return merged
}

func (r request) streamed() request {
	return r.with(request{"stream": true, "stream_options": request{"include_usage": true}})
}

// forms is r unstreamed and, unless it has best_of, streamed.
func (r request) forms() []request {
	if r["best_of"] != nil {
		return []request{r}
	}
	return []request{r, r.streamed()}
}

func chat(content string) request {
	return request{"messages": []request{{"role": "user", "content": content}}}
}

// randomPrompt is ordinary tokens of the tiny models.
func randomPrompt(seed, length int) request {
	random := rand.New(rand.NewPCG(uint64(seed), 0))
	ids := make([]int, length)
	for i := range ids {
		ids[i] = 10 + random.IntN(370)
	}
	return request{"prompt": ids, "seed": seed, "ignore_eos": true}
}

// outcome is what must be the same however a request is served, streamed or not.
type outcome struct {
	choice                                  // the first
	Others                         []choice // by index, from 1
	PromptTokens, CompletionTokens int64
}

type choice struct {
	Text               string
	TokenIDs           []int64
	LogProbs           []string // the JSON of each token's entry
	Finish, StopReason string
}

func (o outcome) choices() []choice { return append([]choice{o.choice}, o.Others...) }

func (o *outcome) at(index int) *choice {
	if index == 0 {
		return &o.choice
	}
	for len(o.Others) < index {
		o.Others = append(o.Others, choice{})
	}
	return &o.Others[index-1]
}

type answer struct {
	outcome
	cachedTokens int64
	deltas       []string
}

// refusal is an answer with an error status.
type refusal struct {
	status int
	body   gjson.Result
}

func (r *refusal) Error() string { return fmt.Sprintf("status %d: %s", r.status, r.body.Raw) }

// poster has connections of its own. net/http pools one before it delivers a response
// without a body, so a request that is cancelled at once can break a health check.
var poster = &http.Client{Transport: &http.Transport{}}

func (s server) post(ctx context.Context, r request) (*http.Response, error) {
	path := "/v1/completions"
	if r["messages"] != nil {
		path = "/v1/chat/completions"
	}
	call, err := http.NewRequestWithContext(ctx, http.MethodPost, s.url+path, bytes.NewReader(mustMarshal(r.with(request{"model": "m"}))))
	if err != nil {
		return nil, err
	}
	maps.Copy(call.Header, s.header)
	call.Header.Set("Content-Type", "application/json")
	return poster.Do(call)
}

func (s server) read(ctx context.Context, r request) (string, error) {
	response, err := s.post(ctx, r)
	if err != nil {
		return "", err
	}
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = &refusal{response.StatusCode, gjson.ParseBytes(body)}
	}
	return string(body), err
}

// ask fails unless the reply is well formed: one finish reason a choice, one usage, and in a stream one final [DONE].
func (s server) ask(r request) (a answer, err error) {
	ctx, cancel := context.WithTimeout(s.t.Context(), 10*patience)
	defer cancel()
	body, err := s.read(ctx, r)
	if err != nil {
		return a, err
	}
	return parseAnswer(r, body)
}

func parseAnswer(r request, body string) (a answer, err error) {
	chunks := []string{body}
	if r["stream"] == true {
		events, done := strings.CutSuffix(body, "\n\ndata: [DONE]\n\n")
		if !done {
			return a, fmt.Errorf("the stream does not end with [DONE]: %s", body)
		}
		chunks = strings.Split(strings.TrimPrefix(events, "data: "), "\n\ndata: ")
	}
	for _, chunk := range chunks {
		if err := a.add(chunk); err != nil {
			return a, fmt.Errorf("%w: %s", err, chunk)
		}
	}
	if slices.ContainsFunc(a.choices(), func(c choice) bool { return c.Finish == "" }) || a.PromptTokens == 0 {
		return a, fmt.Errorf("no finish reason or no usage: %s", body)
	}
	return a, nil
}

func (a *answer) add(chunk string) error {
	switch {
	case !gjson.Valid(chunk):
		return errors.New("not JSON")
	case a.PromptTokens != 0:
		return errors.New("more after the usage")
	}
	for _, part := range gjson.Get(chunk, "choices").Array() {
		c := a.at(int(part.Get("index").Int()))
		switch {
		case part.Get("disaggregated_params").Type != gjson.Null:
			return errors.New("internals shown")
		case c.Finish != "":
			return errors.New("more after a choice's end")
		}
		a.deltas = append(a.deltas, c.add(part))
	}
	usage := gjson.Get(chunk, "usage")
	a.PromptTokens, a.CompletionTokens = usage.Get("prompt_tokens").Int(), usage.Get("completion_tokens").Int()
	a.cachedTokens = usage.Get("prompt_tokens_details.cached_tokens").Int()
	return nil
}

func (c *choice) add(part gjson.Result) (delta string) {
	delta = part.Get("text").Str + part.Get("message.content").Str + part.Get("delta.content").Str
	c.Text += delta
	for _, id := range part.Get("token_ids").Array() {
		c.TokenIDs = append(c.TokenIDs, id.Int())
	}
	for _, entry := range part.Get("logprobs.content").Array() {
		c.LogProbs = append(c.LogProbs, entry.Raw)
	}
	for i := range part.Get("logprobs.tokens").Array() {
		c.LogProbs = append(c.LogProbs, part.Get(fmt.Sprintf(
			`logprobs.{"token":tokens.%[1]d,"logprob":token_logprobs.%[1]d,"top_logprobs":top_logprobs.%[1]d,"offset":text_offset.%[1]d}`, i)).Raw)
	}
	c.Finish, c.StopReason = part.Get("finish_reason").Str, part.Get("stop_reason").String()
	return delta
}

func (s server) mustAsk(r request) answer {
	s.t.Helper()
	a, err := s.ask(r)
	if err != nil {
		s.t.Fatal(err)
	}
	return a
}

// expect may be called from any goroutine.
func (s server) expect(r request, want outcome) answer {
	s.t.Helper()
	got, err := s.ask(r)
	if err != nil {
		s.t.Error(err)
	} else if !reflect.DeepEqual(got.outcome, want) {
		s.t.Errorf("request %.300s\ngot  %+v\nwant %+v", mustMarshal(r), got.outcome, want)
	}
	return got
}

// expectReference sends r through the router in both forms, and returns the streamed answer.
func (c cluster) expectReference(r request) answer {
	c.t.Helper()
	want := c.reference.mustAsk(r).outcome
	c.reference.expect(r.streamed(), want)
	c.router.expect(r, want)
	return c.router.expect(r.streamed(), want)
}

// expectRefusal wants a 400 in OpenAI's shape, as an HTTP status even for a stream.
func (s server) expectRefusal(r request, message string) {
	s.t.Helper()
	for _, form := range r.forms() {
		_, err := s.ask(form)
		refused, ok := errors.AsType[*refusal](err)
		if !ok || refused.status != http.StatusBadRequest || refused.body.Get("error.type").Str != "invalid_request_error" ||
			!strings.Contains(refused.body.Get("error.message").Str, message) {
			s.t.Errorf("got %v, want a 400 that says %q", err, message)
		}
	}
}
