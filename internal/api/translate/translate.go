// Package translate serves OpenAI's /v1/responses and Anthropic's /v1/messages. It turns each
// request into a chat completion, calls the server's own chat handler with it, and turns the
// reply back. Admission, failover, telemetry and all checks that the APIs share are left to that handler.
package translate

import (
	"bytes"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"io"
	"net/http"

	"github.com/tidwall/gjson"

	"baton/internal/api"
)

// The routes, beside api.MessagesPath.
const (
	ResponsesPath   = "/v1/responses"
	CountTokensPath = api.MessagesPath + "/count_tokens"
	// TokenizePath takes the body of a chat or a completion, and answers {"count": N, "tokens": [...]}.
	TokenizePath = "/tokenize"
)

// Responses serves ResponsesPath, given the server's handler of api.Chat.
func Responses(chat http.HandlerFunc) http.HandlerFunc {
	return route(readResponses, string(api.Chat), chat)
}

// Messages serves api.MessagesPath likewise.
func Messages(chat http.HandlerFunc) http.HandlerFunc {
	return route(readMessages, string(api.Chat), chat)
}

// CountTokens serves CountTokensPath, given the server's handler of TokenizePath.
func CountTokens(tokenize http.HandlerFunc) http.HandlerFunc {
	return route(readCount, TokenizePath, tokenize)
}

// format writes the reply to one request in its API's shapes.
type format interface {
	// whole is the unstreamed answer.
	whole(a *answer) any

	// The rest write a stream. Open, add and close concern the answer's last part.
	begin(to *stream, a *answer)
	open(to *stream, a *answer)
	add(to *stream, a *answer, text string)
	close(to *stream, a *answer)
	end(to *stream, a *answer)
	fail(to *stream, a *answer, e *api.Error)
}

// reader fills in a chat request from a client's, and returns the format of the reply.
type reader func(root value, c *chatRequest) format

func route(read reader, path string, next http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		c, f, body, err := translated(r, read)
		if err != nil {
			api.WriteErrorAt(r.URL.Path, w, api.AsError(r.Context(), err))
			return
		}
		inner := r.Clone(r.Context())
		inner.URL.Path, inner.Body, inner.ContentLength = path, io.NopCloser(bytes.NewReader(body)), int64(len(body))
		reply := &writer{client: w, path: r.URL.Path, format: f, origins: c.origins, streams: c.streams, stream: stream{to: api.NewResponder(w)}}
		next(reply, inner)
		reply.finish()
	}
}

func translated(r *http.Request, read reader) (c *chatRequest, f format, body []byte, err error) {
	if body, err = api.ReadBody(r); err != nil {
		return nil, nil, nil, err
	}
	if err = api.CheckJSON(body); err != nil {
		return nil, nil, nil, err
	}
	c = &chatRequest{fields: object{}, origins: origins{}}
	if f = read(value{Result: gjson.ParseBytes(body), err: &err}, c); err != nil {
		return nil, nil, nil, err
	}
	body, err = marshal(c.body())
	return c, f, body, err
}

// object is JSON of ours. What a client wrote goes into one as a jsontext.Value, and so keeps its order.
type object = map[string]any

func marshal(v any) ([]byte, error) {
	return json.Marshal(v, json.Deterministic(true), jsontext.AllowInvalidUTF8(true))
}
