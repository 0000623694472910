// Package dialect writes the bodies that the router sends to workers, and reads
// what comes back. It speaks TensorRT-LLM's dialect, which is also Baton's.
//
// It edits raw JSON, so fields that the router does not own keep their bytes and
// their order. Connections, and the order of the calls, are left to the router.
package dialect

import (
	"cmp"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"
	"github.com/tidwall/sjson"

	"baton/internal/api"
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

func (e *editor) setInt(path string, value int64) { e.set(path, strconv.FormatInt(value, 10)) }

func (e *editor) setUsage(usage api.Usage) {
	raw, err := json.Marshal(usage)
	e.err = cmp.Or(e.err, err)
	e.set("usage", string(raw))
}

func (e *editor) remove(path string) {
	if e.err == nil {
		e.json, e.err = sjson.DeleteBytes(e.json, path)
	}
}

func list(elements []string) string { return "[" + strings.Join(elements, ",") + "]" }

func usageOf(reply []byte) api.Usage {
	usage := gjson.GetBytes(reply, "usage")
	count := func(path string) int { return int(usage.Get(path).Int()) }
	return api.NewUsage(count("prompt_tokens"), count("prompt_tokens_details.cached_tokens"), count("completion_tokens"))
}

// isObject guards gjson and sjson, which trust their input.
func isObject(body []byte) bool {
	value := jsontext.Value(body)
	return value.Kind() == '{' && value.IsValid(jsontext.AllowInvalidUTF8(true))
}
