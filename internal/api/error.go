package api

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
)

// CodeContextLength is the code of an error about a prompt that is too long.
const CodeContextLength = "context_length_exceeded"

// StatusClientGone is the customary status of a request whose caller hung up.
const StatusClientGone = 499

// ErrShuttingDown is the cause of every request's cancellation when its server stops.
var ErrShuttingDown = Errorf(http.StatusServiceUnavailable, "the server is shutting down")

// ErrStopNow, as the cause with which a server's context ends, asks it not to drain.
var ErrStopNow = errors.New("asked to stop at once")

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

// WriteError sends e as a whole response.
func WriteError(w http.ResponseWriter, e *Error) {
	_ = WriteJSON(w, e.Status, e.wire()) // if the client has gone, nobody is left to tell
}

// errorBody is OpenAI's shape, and beside it what clients of TensorRT-LLM read:
// its workers' flat keys, and its router's detail.
type errorBody struct {
	Error   errorDetail `json:"error"`
	Object  string      `json:"object"`
	Message string      `json:"message"`
	Type    string      `json:"type"`
	Param   *string     `json:"param"`
	Code    any         `json:"code"` // the status, unless the error has a code
	Detail  string      `json:"detail"`
}

type errorDetail struct {
	Message string  `json:"message"`
	Type    string  `json:"type"`
	Param   *string `json:"param"`
	Code    *string `json:"code"`
}

func (e *Error) wire() errorBody {
	body := errorBody{
		Error:  errorDetail{e.Message, "invalid_request_error", nullIfEmpty(e.Param), nullIfEmpty(e.Code)},
		Object: "error", Message: e.Message, Type: "BadRequestError", Param: nullIfEmpty(e.Param), Code: e.Status, Detail: e.Message,
	}
	if e.Status >= http.StatusInternalServerError {
		body.Error.Type, body.Type = "server_error", "InternalServerError"
	}
	if e.Code != "" {
		body.Code = e.Code
	}
	return body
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

// LogCause is what a log may say of e. The message of a refusal may quote the prompt.
func (e *Error) LogCause() slog.Attr {
	if e.Status < http.StatusInternalServerError {
		return slog.String("field", e.Param)
	}
	return slog.String("error", e.Message)
}
