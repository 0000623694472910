package api

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
)

// CodeContextLength is the code of an error about a prompt that is too long.
const CodeContextLength = "context_length_exceeded"

// StatusClientGone is the customary status of a request whose caller hung up.
const StatusClientGone = 499

// ErrShuttingDown is the cause of every request's cancellation when its server stops.
var ErrShuttingDown = Errorf(http.StatusServiceUnavailable, "the server is shutting down")

// Error is a failure as a client sees it.
type Error struct {
	Status  int
	Message string
	Param   string // the field at fault, if there is one
	Code    string
}

func (e *Error) Error() string { return e.Message }

// Errorf makes an Error that blames no single field.
func Errorf(status int, format string, args ...any) *Error {
	return &Error{Status: status, Message: fmt.Sprintf(format, args...)}
}

// Invalid makes a 400 whose message begins with the field's name.
func Invalid(field, format string, args ...any) *Error {
	return &Error{Status: http.StatusBadRequest, Param: field, Message: field + ": " + fmt.Sprintf(format, args...)}
}

// AsError says how to report the failure of the request that ctx belongs to.
// Once ctx has ended, any error but the client's own is only a symptom of that.
func AsError(ctx context.Context, err error) *Error {
	failure, ok := errors.AsType[*Error](err)
	if !ok {
		failure = Errorf(http.StatusInternalServerError, "%v", err)
	}
	switch {
	case ctx.Err() == nil || failure.Status < http.StatusInternalServerError:
		return failure
	case errors.Is(context.Cause(ctx), ErrShuttingDown):
		return ErrShuttingDown
	}
	return errClientGone
}

var errClientGone = Errorf(StatusClientGone, "the client closed the connection or stopped reading")

// WriteError sends e as a whole response, in OpenAI's shape.
func WriteError(w http.ResponseWriter, e *Error) {
	_ = WriteJSON(w, e.Status, e.wire()) // if the client has gone, nobody is left to tell
}

func (e *Error) wire() any {
	type detail struct {
		Message string  `json:"message"`
		Type    string  `json:"type"`
		Param   *string `json:"param"`
		Code    *string `json:"code"`
	}
	kind := "invalid_request_error"
	if e.Status >= http.StatusInternalServerError {
		kind = "server_error"
	}
	return map[string]detail{"error": {e.Message, kind, nullIfEmpty(e.Param), nullIfEmpty(e.Code)}}
}

func nullIfEmpty(s string) *string {
	if s == "" {
		return nil
	}
	return &s
}

// Excerpt shortens text from outside to at most limit bytes and an ellipsis,
// so that a message can quote it.
func Excerpt(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	return strings.ToValidUTF8(text[:limit], "") + "..."
}
