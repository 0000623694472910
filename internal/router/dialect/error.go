package dialect

import (
	"cmp"
	"net/http"
	"strings"

	"github.com/tidwall/gjson"

	"baton/internal/api"
)

// maxMessageBytes keeps a page of HTML or a stack trace from becoming a message.
const maxMessageBytes = 4096

// ParseError reads a worker's error in any of the shapes in use: OpenAI's, those
// of TensorRT-LLM's worker and router, and plain text.
func ParseError(status int, body []byte) *api.Error {
	e := &api.Error{Status: status}
	if isObject(body) {
		root := gjson.ParseBytes(body)
		detail := root
		if nested := root.Get("error"); nested.IsObject() {
			detail = nested
		}
		e.Message = cmp.Or(detail.Get("message").Str, root.Get("error").Str, root.Get("detail").Str)
		e.Param, e.Code = detail.Get("param").Str, detail.Get("code").Str
	}
	e.Message = api.Excerpt(cmp.Or(e.Message, strings.TrimSpace(string(body)), http.StatusText(status)), maxMessageBytes)
	return e
}

// IsErrorEvent reports whether an event's data is an error in place of a chunk.
func IsErrorEvent(data []byte) bool {
	return gjson.GetBytes(data, "error").Type != gjson.Null || gjson.GetBytes(data, "object").Str == "error"
}
