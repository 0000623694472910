package dialect

import (
	"encoding/json/jsontext"
	"errors"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"
	"github.com/tidwall/sjson"

	"baton/internal/api"
)

// ErrNotObject is the error for a worker's answer that is not JSON, or not of that kind.
var ErrNotObject = errors.New("its answer is not a JSON object")

// Editor patches a JSON object, never in place, and keeps the first error. Each
// edit is a pass over it, so a request, which may be long, is an api.Object instead.
type Editor struct {
	JSON []byte
	Err  error
}

// Set puts JSON at a dotted path.
func (e *Editor) Set(path, raw string) {
	if e.Err == nil {
		e.JSON, e.Err = sjson.SetRawBytes(e.JSON, path, []byte(raw))
	}
}

// SetInt is Set for a number.
func (e *Editor) SetInt(path string, value int64) { e.Set(path, strconv.FormatInt(value, 10)) }

// Remove takes out what is at a dotted path, if anything.
func (e *Editor) Remove(path string) {
	if e.Err == nil {
		e.JSON, e.Err = sjson.DeleteBytes(e.JSON, path)
	}
}

// Raw is the change that sets a member of an api.Object to some JSON.
func Raw(name, raw string) api.Member { return api.Member{Name: name, Raw: []byte(raw)} }

// Int is the change that sets a member to a number.
func Int(name string, value int64) api.Member {
	return api.Member{Name: name, Raw: strconv.AppendInt(nil, value, 10)}
}

// Without is the change that removes a member.
func Without(name string) api.Member { return api.Member{Name: name} }

// List joins elements that are JSON already.
func List(elements []string) string { return "[" + strings.Join(elements, ",") + "]" }

// IsObject guards gjson and sjson, which trust their input.
func IsObject(body []byte) bool { return jsontext.Value(body).Kind() == '{' && isValid(body) }

func isValid(body []byte) bool { return jsontext.Value(body).IsValid(jsontext.AllowInvalidUTF8(true)) }

// CheckAnswer accepts an object, or the list of them with which a batch is answered.
func CheckAnswer(body []byte) error {
	if IsObject(body) || jsontext.Value(body).Kind() == '[' && isValid(body) && gjson.GetBytes(body, "0").IsObject() {
		return nil
	}
	return ErrNotObject
}

// WholeNumber reads a value that is written as one.
func WholeNumber(raw []byte) (int64, bool) {
	n, err := strconv.ParseInt(string(raw), 10, 64)
	return n, err == nil
}

// IsSet reports whether a member's JSON is there, and is not null.
func IsSet(raw []byte) bool { return raw != nil && string(raw) != "null" }
