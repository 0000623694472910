package dialect

import (
	"bytes"
	"cmp"
	"net/http"
	"strings"

	"github.com/tidwall/gjson"

	"baton/internal/api"
)

// maxMessageBytes keeps a page of HTML or a stack trace from becoming a message.
const maxMessageBytes = 4096

// ParseError reads a worker's error in any of the shapes that api.ErrorText knows, or in plain text.
func ParseError(status int, body []byte) *api.Error {
	e := &api.Error{Status: status}
	if IsObject(body) {
		e.Message, _ = api.ErrorText(string(body))
		detail := gjson.ParseBytes(body)
		if nested := detail.Get("error"); nested.IsObject() {
			detail = nested
		}
		e.Param, e.Code = detail.Get("param").Str, detail.Get("code").Str
	}
	e.Message = api.Excerpt(cmp.Or(e.Message, strings.TrimSpace(string(body)), http.StatusText(status)), maxMessageBytes)
	return e
}

// ErrorIn returns the error that an event has in place of a chunk, or nil. Its Status
// is 0 unless it names one, as vLLM's and SGLang's do once they have sent a 200.
func ErrorIn(data []byte) *api.Error {
	if !bytes.Contains(data, []byte(`"error"`)) && !bytes.Contains(data, []byte(`"abort"`)) {
		return nil
	}
	root := gjson.ParseBytes(data)
	if root.Get("error").Type != gjson.Null || root.Get("object").Str == "error" {
		return ParseError(errorStatus(root.Get("error.code")), data)
	}
	if finish := root.Get("meta_info.finish_reason"); finish.Get("type").Str == "abort" { // on Generate
		if status := errorStatus(finish.Get("status_code")); status != 0 {
			return ParseError(status, []byte(finish.Raw))
		}
	}
	return nil
}

func errorStatus(code gjson.Result) int {
	if code.Num >= 400 && code.Num < 600 {
		return int(code.Num)
	}
	return 0
}

// MayBeChunk is the test that each event's data gets. A full check would cost more than relaying it.
func MayBeChunk(data []byte) bool {
	data = bytes.TrimSpace(data)
	return len(data) > 1 && data[0] == '{' && data[len(data)-1] == '}'
}
