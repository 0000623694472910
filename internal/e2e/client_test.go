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

// forms is r unstreamed and streamed.
func (r request) forms() []request { return []request{r, r.streamed()} }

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
	Text                           string
	TokenIDs                       []int64
	LogProbs                       []string // the JSON of each token's entry
	Finish, StopReason             string
	PromptTokens, CompletionTokens int64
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

func (s server) post(ctx context.Context, r request) (*http.Response, error) {
	path := "/v1/completions"
	if r["messages"] != nil {
		path = "/v1/chat/completions"
	}
	call, err := http.NewRequestWithContext(ctx, http.MethodPost, s.url+path, bytes.NewReader(mustMarshal(r.with(request{"model": "m"}))))
	if err != nil {
		return nil, err
	}
	call.Header.Set("Content-Type", "application/json")
	return http.DefaultClient.Do(call)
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

// ask fails unless the reply is well formed: one finish reason, one usage, and in a stream one final [DONE].
func (s server) ask(r request) (a answer, err error) {
	ctx, cancel := context.WithTimeout(s.t.Context(), 10*patience)
	defer cancel()
	body, err := s.read(ctx, r)
	if err != nil {
		return a, err
	}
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
	if a.Finish == "" || a.PromptTokens == 0 {
		return a, fmt.Errorf("no finish reason or no usage: %s", body)
	}
	return a, nil
}

func (a *answer) add(chunk string) error {
	root := gjson.Parse(chunk)
	choice := root.Get("choices.0")
	switch {
	case !gjson.Valid(chunk):
		return errors.New("not JSON")
	case choice.Get("disaggregated_params").Type != gjson.Null:
		return errors.New("internals shown")
	case choice.Exists() && a.Finish != "" || a.PromptTokens != 0:
		return errors.New("more after the end")
	}
	delta := choice.Get("text").Str + choice.Get("message.content").Str + choice.Get("delta.content").Str
	a.Text, a.deltas = a.Text+delta, append(a.deltas, delta)
	for _, id := range choice.Get("token_ids").Array() {
		a.TokenIDs = append(a.TokenIDs, id.Int())
	}
	for _, entry := range choice.Get("logprobs.content").Array() {
		a.LogProbs = append(a.LogProbs, entry.Raw)
	}
	for i := range choice.Get("logprobs.tokens").Array() {
		a.LogProbs = append(a.LogProbs, choice.Get(fmt.Sprintf(
			`logprobs.{"token":tokens.%[1]d,"logprob":token_logprobs.%[1]d,"top_logprobs":top_logprobs.%[1]d,"offset":text_offset.%[1]d}`, i)).Raw)
	}
	if choice.Exists() {
		a.Finish, a.StopReason = choice.Get("finish_reason").Str, choice.Get("stop_reason").String()
	}
	usage := root.Get("usage")
	a.PromptTokens, a.CompletionTokens = usage.Get("prompt_tokens").Int(), usage.Get("completion_tokens").Int()
	a.cachedTokens = usage.Get("prompt_tokens_details.cached_tokens").Int()
	return nil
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
