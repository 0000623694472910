package api

import (
	"encoding/json/jsontext"
	"errors"
	"io"
	"net/http"
	"os"
	"slices"
	"strings"
)

// messagePackHeader marks the bodies of newer TensorRT-LLM routers, whose Content-Type still says JSON.
const messagePackHeader = "X-TRTLLM-Msgpack"

// ReadBody reads a request's body, up to MaxBodyBytes.
func ReadBody(r *http.Request) ([]byte, error) {
	if r.Header.Get(messagePackHeader) != "" {
		return nil, Errorf(http.StatusUnsupportedMediaType,
			"the body is MessagePack (%s), but Baton reads only JSON: use Baton's router, or a TensorRT-LLM router that sends JSON", messagePackHeader)
	}
	if r.ContentLength > MaxBodyBytes {
		return nil, errTooLarge
	}
	body, err := ReadAnnounced(r.Body, r.ContentLength, MaxBodyBytes+1)
	if len(body) > MaxBodyBytes {
		return nil, errTooLarge
	}
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return nil, Errorf(http.StatusRequestTimeout, "the request did not arrive within %v", readTimeout)
	}
	if err != nil {
		return nil, Errorf(http.StatusBadRequest, "read the request body: %v", err)
	}
	return body, nil
}

// trustedLength is the most memory that is set aside for bytes that have only been announced.
const trustedLength = 1 << 20

// ReadAnnounced reads at most limit bytes. If length is right, and not negative, it allocates once.
func ReadAnnounced(from io.Reader, length, limit int64) ([]byte, error) {
	from = io.LimitReader(from, limit)
	if length < 0 {
		return io.ReadAll(from)
	}
	body := make([]byte, 0, min(length, trustedLength)+1) // with room to be told of the end
	for {
		n, err := from.Read(body[len(body):cap(body)])
		if body = body[:len(body)+n]; errors.Is(err, io.EOF) {
			return body, nil
		} else if err != nil {
			return body, err
		}
		if len(body) == cap(body) {
			body = slices.Grow(body, len(body))
		}
	}
}

var errTooLarge = Errorf(http.StatusRequestEntityTooLarge, "the request body is over the limit of %d MiB", MaxBodyBytes>>20)

// CheckJSON accepts one JSON object in UTF-8 that nests at most MaxDepth deep, has at
// most MaxMembers, and repeats no key. Parsers disagree on which of two equal keys counts, so a
// repeat could show the router one request and a worker another.
func CheckJSON(body []byte) error {
	_, err := ParseObject(body)
	return err
}

func syntaxError(err error) *Error {
	syntax, ok := errors.AsType[*jsontext.SyntacticError](err)
	if !ok {
		return Errorf(http.StatusBadRequest, "the request body is not valid JSON: %v", err)
	}
	if errors.Is(err, jsontext.ErrDuplicateName) {
		return Invalid(fieldAt(syntax.JSONPointer), "appears twice in one object")
	}
	if syntax.JSONPointer == "" {
		return Errorf(http.StatusBadRequest, "the request body is not valid JSON at byte %d: %v", syntax.ByteOffset, syntax.Err)
	}
	return Invalid(fieldAt(syntax.JSONPointer), "is not valid JSON at byte %d: %v", syntax.ByteOffset, syntax.Err)
}

// fieldAt spells a position as errors name fields, such as messages[0].role.
func fieldAt(pointer jsontext.Pointer) string {
	var name strings.Builder
	for token := range pointer.Tokens() {
		switch {
		case name.Len() == 0:
			name.WriteString(token)
		case token != "" && strings.Trim(token, "0123456789") == "":
			name.WriteString("[" + token + "]")
		default:
			name.WriteString("." + token)
		}
	}
	return Excerpt(name.String(), quoteBytes)
}
