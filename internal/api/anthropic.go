package api

import (
	"net/http"
	"strings"
)

// MessagesPath is Anthropic's route. It and those under it fail in Anthropic's shape.
const MessagesPath = "/v1/messages"

// WriteErrorAt is WriteError, in the shape that the clients of a path read.
func WriteErrorAt(path string, w http.ResponseWriter, e *Error) {
	if !strings.HasPrefix(path, MessagesPath) {
		WriteError(w, e)
		return
	}
	_ = WriteJSON(w, e.Status, e.Anthropic()) // if the client has gone, nobody is left to tell
}

var anthropicTypes = map[int]string{
	http.StatusUnauthorized:          "authentication_error",
	http.StatusForbidden:             "permission_error",
	http.StatusNotFound:              "not_found_error",
	http.StatusRequestEntityTooLarge: "request_too_large",
	http.StatusTooManyRequests:       "rate_limit_error",
	http.StatusServiceUnavailable:    "overloaded_error",
	http.StatusGatewayTimeout:        "timeout_error",
}

// Anthropic is e as Anthropic's API writes it, in a body or in an event.
func (e *Error) Anthropic() any {
	type detail struct {
		Type    string `json:"type"`
		Message string `json:"message"`
	}
	kind, known := anthropicTypes[e.Status]
	if !known {
		if kind = "invalid_request_error"; e.Status >= http.StatusInternalServerError {
			kind = "api_error"
		}
	}
	return struct {
		Type  string `json:"type"`
		Error detail `json:"error"`
	}{"error", detail{kind, e.Message}}
}
