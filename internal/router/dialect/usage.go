package dialect

import (
	"bytes"

	"github.com/tidwall/gjson"
)

// Usage is the token counts of an answer or a chunk.
type Usage struct {
	Prompt, Cached, Completion int
	// HasCached is false for older workers, which do not count cached tokens.
	HasCached bool
}

// Update takes the counts of an answer or a chunk, if it has any. Nearly every chunk fails a quick test.
func (u *Usage) Update(reply []byte) {
	if !bytes.Contains(reply, []byte(`"completion_tokens"`)) {
		return
	}
	usage := gjson.GetBytes(reply, "usage")
	if !usage.IsObject() {
		return
	}
	count := func(value gjson.Result) int { return int(max(int32(value.Int()), 0)) }
	cached := usage.Get("prompt_tokens_details.cached_tokens")
	*u = Usage{count(usage.Get("prompt_tokens")), count(cached), count(usage.Get("completion_tokens")), cached.Type == gjson.Number}
}
