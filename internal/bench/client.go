package bench

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"baton/internal/api"
)

// modelsTimeout bounds the first request, which a live server answers at once.
const modelsTimeout = 10 * time.Second

// A Target is a server, and how to put requests to it.
type Target struct {
	// URL may lack its scheme, and may end in /v1.
	URL string
	// Model is the first that the server lists, if it is empty.
	Model  string
	APIKey string
	// TLS, if set, replaces the system's trust.
	TLS  *tls.Config
	Chat bool
	// IgnoreEOS asks for every token of an output length. OpenAI's own API refuses it.
	IgnoreEOS bool
	// TokenIDs, if not 0, makes prompts lists of ids below it.
	TokenIDs int
	Extra    Extra
	// Timeout bounds each request, from when it is sent to its last byte.
	Timeout time.Duration
	// Transport replaces the network, if it is set.
	Transport http.RoundTripper
}

// Extra is more fields for every request. It is a flag's value.
type Extra map[string]jsontext.Value

// ownFields are those on which the measurements rest.
var ownFields = []string{"model", "prompt", "messages", "max_tokens", "ignore_eos", "n", "echo", "stream", "stream_options"}

// Set adds the fields of a JSON object.
func (e *Extra) Set(text string) error {
	if !strings.HasPrefix(strings.TrimSpace(text), "{") || json.Unmarshal([]byte(text), e) != nil {
		return errors.New(`write a JSON object, such as {"temperature": 0.7}`)
	}
	for name := range *e {
		if slices.Contains(ownFields, name) {
			return fmt.Errorf("%s is for baton bench to set: leave it out", name)
		}
	}
	return nil
}

func (Extra) String() string { return "" }

// Type names the value in the help.
func (Extra) Type() string { return "JSON" }

// A client is a Target whose address and model are known.
type client struct {
	Target
	http     *http.Client
	endpoint api.Endpoint
	shownURL string // without a password
}

func connect(ctx context.Context, target Target) (*client, error) {
	u, err := api.BaseURL(target.URL)
	if err != nil {
		return nil, err
	}
	if target.Transport == nil {
		// Every client keeps its connection, and no compressor holds tokens back.
		target.Transport = &http.Transport{Proxy: http.ProxyFromEnvironment, MaxIdleConnsPerHost: MaxRequests, DisableCompression: true, TLSClientConfig: target.TLS}
	}
	c := &client{Target: target, endpoint: api.Completions, shownURL: u.Redacted(), http: &http.Client{
		Transport:     target.Transport,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
	if c.URL = u.String(); c.Chat {
		c.endpoint = api.Chat
	}
	if c.Model == "" {
		c.Model, err = c.firstModel(ctx)
	}
	return c, err
}

func (c *client) firstModel(ctx context.Context) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, modelsTimeout)
	defer cancel()
	response, err := c.do(ctx, http.MethodGet, "/v1/models", nil)
	if err != nil {
		return "", fmt.Errorf("cannot reach a server at %s (%w): name one with --url, or start one with -c", c.shownURL, err)
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		return "", fmt.Errorf("%s/v1/models: %w: check --url, or name the model with --model", c.shownURL, refusal(response))
	}
	if model := gjson.Get(api.ReadSome(response.Body), "data.0.id").Str; model != "" {
		return strings.ToValidUTF8(model, "\ufffd"), nil
	}
	return "", fmt.Errorf("%s/v1/models lists no model: check --url, or name the model with --model", c.shownURL)
}

func (c *client) do(ctx context.Context, method, path string, body []byte) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, method, c.URL+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	if c.APIKey != "" {
		request.Header.Set("Authorization", "Bearer "+c.APIKey)
	}
	response, err := c.http.Do(request)
	if failure, ok := errors.AsType[*url.Error](err); ok {
		err = failure.Err
	}
	return response, err
}

// body returns the request for a turn, and the messages that it holds if it is a chat's.
func (c *client) body(history []jsontext.Value, t turn) ([]byte, []jsontext.Value) {
	fields := map[string]any{
		"model": c.Model, "max_tokens": t.outputTokens, "temperature": 0,
		"stream": true, "stream_options": map[string]bool{"include_usage": true},
	}
	if c.IgnoreEOS {
		fields["ignore_eos"] = true
	}
	for name, value := range c.Extra {
		fields[name] = value
	}
	switch {
	case c.Chat:
		if text := t.prompt.String(); text != "" {
			history = withMessage(history, "user", text)
		}
		fields["messages"] = history
	case c.TokenIDs > 0:
		fields["prompt"] = t.prompt.pick(c.TokenIDs)
	default:
		fields["prompt"] = t.prompt.String()
	}
	return encode(fields), history
}

func withMessage(history []jsontext.Value, role, content string) []jsontext.Value {
	return append(slices.Clip(history), encode(map[string]any{"role": role, "content": content}))
}

// encode takes values that cannot fail: numbers, strings and JSON that has been checked.
func encode(fields map[string]any) []byte {
	data, err := json.Marshal(fields, json.Deterministic(true), jsontext.AllowInvalidUTF8(true))
	if err != nil {
		panic(err)
	}
	return data
}

// send returns what the request took since it was due, and the answer's text.
func (c *client) send(ctx context.Context, body []byte, due time.Time) (Sample, string) {
	ctx, cancel := context.WithTimeout(ctx, c.Timeout)
	defer cancel()
	r := reply{due: due, Sample: Sample{LateMs: milliseconds(time.Since(due))}}
	response, err := c.do(ctx, http.MethodPost, string(c.endpoint), body)
	if err == nil {
		defer func() { _ = response.Body.Close() }()
		err = r.read(response)
	}
	if err != nil {
		if errors.Is(ctx.Err(), context.DeadlineExceeded) {
			err = fmt.Errorf("not complete within --timeout %s", c.Timeout)
		}
		r.TotalMs, r.Error = milliseconds(time.Since(due)), err.Error()
	}
	return r.Sample, r.text.String()
}

func refusal(response *http.Response) error {
	return fmt.Errorf("status %d: %s", response.StatusCode, errorMessage(api.ReadSome(response.Body)))
}

// errorMessage finds the text in the error shapes of the usual servers, and puts it on one line.
func errorMessage(body string) string {
	if text, found := api.ErrorText(body); found {
		body = text
	}
	return api.Excerpt(strings.Join(strings.Fields(body), " "), 300)
}

func milliseconds(d time.Duration) float64 { return float64(d.Microseconds()) / 1000 }
