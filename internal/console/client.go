package console

import (
	"bytes"
	"context"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"baton/internal/api"
)

// modelsTimeout bounds the first request, which a live server answers at once.
const modelsTimeout = 10 * time.Second

// A client talks to one OpenAI-style server.
type client struct {
	baseURL string
	model   string
	key     string
	http    *http.Client
}

type message struct {
	Role    string `json:"role"`
	Content string `json:"content"`
}

// A reply is a finished answer and what it cost.
type reply struct {
	text         string
	finishReason string
	tokens       int
	isReasoning  bool
	// firstToken and lastToken count from the moment that the request was sent.
	firstToken, lastToken time.Duration
}

// connect checks that the server is up, and asks for its model's name.
func connect(ctx context.Context, opts Options) (*client, error) {
	u, err := api.BaseURL(opts.URL)
	if err != nil {
		return nil, err
	}
	base := u.String()
	c := &client{baseURL: base, key: opts.APIKey, http: http.DefaultClient}
	if opts.TLS != nil {
		c.http = &http.Client{Transport: &http.Transport{TLSClientConfig: opts.TLS}}
	}
	ctx, cancel := context.WithTimeout(ctx, modelsTimeout)
	defer cancel()
	body, err := c.send(ctx, http.MethodGet, "/v1/models", nil)
	if err != nil {
		return nil, err
	}
	defer func() { _ = body.Close() }()
	if c.model = gjson.Get(api.ReadSome(body), "data.0.id").String(); c.model == "" {
		return nil, fmt.Errorf("%s/v1/models lists no model: check that --url names a Baton router or worker", base)
	}
	return c, nil
}

// send returns the body of a 200 response, and any other as an error.
func (c *client) send(ctx context.Context, method, path string, body []byte) (io.ReadCloser, error) {
	request, err := http.NewRequestWithContext(ctx, method, c.baseURL+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	if c.key != "" {
		request.Header.Set("Authorization", "Bearer "+c.key)
	}
	response, err := c.http.Do(request)
	if err != nil {
		return nil, fmt.Errorf("cannot reach a server at %s (%w): start one with baton up, or name another with --url", c.baseURL, errors.Unwrap(err))
	}
	if response.StatusCode == http.StatusOK {
		return response.Body, nil
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode == http.StatusUnauthorized {
		return nil, fmt.Errorf("%s wants one of its api_keys: export that in BATON_API_KEY", c.baseURL)
	}
	return nil, fmt.Errorf("%s%s answered %s: %s", c.baseURL, path, response.Status, errorMessage(api.ReadSome(response.Body)))
}

// errorMessage finds the text in OpenAI's error shape, or in one of TensorRT-LLM's.
func errorMessage(body string) string {
	if text, found := api.ErrorText(body); found {
		return text
	}
	return api.Excerpt(strings.Join(strings.Fields(body), " "), 200)
}

// complete asks for the next message, and writes its text and its reasoning as they come.
func (c *client) complete(ctx context.Context, messages []message, opts Options, out, reasoning io.Writer) (reply, error) {
	body, err := json.Marshal(struct {
		Model         string          `json:"model"`
		Messages      []message       `json:"messages"`
		MaxTokens     *int            `json:"max_tokens,omitzero"`
		Temperature   *float64        `json:"temperature,omitzero"`
		Stream        bool            `json:"stream"`
		StreamOptions map[string]bool `json:"stream_options"`
	}{c.model, messages, opts.MaxTokens, opts.Temperature, true, map[string]bool{"include_usage": true}})
	if err != nil {
		return reply{}, fmt.Errorf("cannot send the message: %w: give UTF-8 text and finite numbers", err)
	}
	sent := time.Now()
	stream, err := c.send(ctx, http.MethodPost, string(api.Chat), body)
	if err != nil {
		return reply{}, err
	}
	defer func() { _ = stream.Close() }()
	return readReply(stream, sent, out, reasoning)
}

// readReply follows a stream to its end marker. On an error, it returns the
// text that it has written so far.
func readReply(stream io.Reader, sent time.Time, out, reasoning io.Writer) (reply, error) {
	var r reply
	for events := api.NewEventReader(stream); ; {
		event, err := events.Next()
		switch {
		case err != nil:
			return r, fmt.Errorf("the stream broke before the answer was complete (%w): see the server's log", err)
		case len(event.Data) == 0:
			continue
		case string(event.Data) == api.Done:
			return r, nil
		}
		chunk := gjson.ParseBytes(event.Data)
		if !gjson.ValidBytes(event.Data) || chunk.Get("error").Type != gjson.Null {
			return r, fmt.Errorf("the stream broke before the answer was complete: %s", errorMessage(string(event.Data)))
		}
		thought, text := r.add(chunk, time.Since(sent))
		_, _ = io.WriteString(reasoning, thought) // it is only a note
		if _, err := io.WriteString(out, text); err != nil {
			return r, fmt.Errorf("write the answer: %w", err)
		}
	}
}

// add takes in one chunk, and returns its reasoning, which ends with a line break, and its text.
func (r *reply) add(chunk gjson.Result, elapsed time.Duration) (thought, text string) {
	choice := chunk.Get("choices.0")
	thought, text = choice.Get("delta.reasoning_content").Str, choice.Get("delta.content").Str
	finishReason := choice.Get("finish_reason").Str
	r.isReasoning = r.isReasoning || thought != ""
	if r.isReasoning && (text != "" || finishReason != "") {
		thought, r.isReasoning = thought+"\n", false
	}
	if thought != "" || text != "" || finishReason != "" {
		r.text += text
		r.finishReason, r.lastToken = finishReason, elapsed
		if r.firstToken == 0 {
			r.firstToken = elapsed
		}
	}
	r.tokens = max(r.tokens, int(chunk.Get("usage.completion_tokens").Int()))
	return thought, text
}

// summary returns "[first token in 41 ms, 12 tokens, 85.1 tokens/s]". The rate
// leaves out the first token, whose time is the prompt's.
func (r reply) summary() string {
	parts := []string{fmt.Sprintf("first token in %d ms", r.firstToken.Milliseconds())}
	if decoding := r.lastToken - r.firstToken; r.tokens > 1 && decoding > 0 {
		parts = append(parts, fmt.Sprintf("%d tokens, %.1f tokens/s", r.tokens, float64(r.tokens-1)/decoding.Seconds()))
	}
	if r.finishReason == api.FinishLength {
		parts = append(parts, "cut off at the token limit")
	}
	return "[" + strings.Join(parts, ", ") + "]"
}
