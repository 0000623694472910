// Package dialect writes the bodies that the router sends to workers, and reads
// what comes back. It speaks TensorRT-LLM's dialect, which is also Baton's.
//
// It edits raw JSON, so fields that the router does not own keep their bytes and
// their order. Connections, and the order of the calls, are left to the router.
package dialect

import (
	"encoding/json/jsontext"

	"github.com/tidwall/sjson"
)

// editor patches a JSON object, never in place, and keeps the first error.
type editor struct {
	json []byte
	err  error
}

func (e *editor) set(path, raw string) {
	if e.err == nil {
		e.json, e.err = sjson.SetRawBytes(e.json, path, []byte(raw))
	}
}

func (e *editor) remove(path string) {
	if e.err == nil {
		e.json, e.err = sjson.DeleteBytes(e.json, path)
	}
}

// isObject guards gjson and sjson, which trust their input.
func isObject(body []byte) bool {
	value := jsontext.Value(body)
	return value.Kind() == '{' && value.IsValid(jsontext.AllowInvalidUTF8(true))
}
