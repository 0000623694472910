package api

import (
	"io"

	"github.com/tidwall/gjson"
)

// ReadSome returns the start of a small body. One that breaks off fails where it is parsed.
func ReadSome(body io.Reader) string {
	data, _ := io.ReadAll(io.LimitReader(body, 1<<20))
	return string(data)
}

// ErrorText finds the message in OpenAI's error shape, or in one of TensorRT-LLM's.
func ErrorText(body string) (text string, found bool) {
	for _, value := range gjson.GetMany(body, "error.message", "message", "detail", "error") {
		if value.Type == gjson.String {
			return value.Str, true
		}
	}
	return "", false
}
