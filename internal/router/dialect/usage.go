package dialect

import (
	"bytes"
	"cmp"
	"strings"

	"github.com/tidwall/gjson"
)

// CachedTokensPath is where an answer or a chunk counts the prompt tokens that were not computed.
const CachedTokensPath = "usage.prompt_tokens_details.cached_tokens"

// Usage is the token counts of an answer or a chunk.
type Usage struct {
	Prompt, Cached, Completion int
	// HasCached is false for workers that do not count cached tokens.
	HasCached bool
}

// MayHaveUsage is a quick test that nearly every chunk fails.
func MayHaveUsage(reply []byte) bool { return bytes.Contains(reply, []byte(`"completion_tokens"`)) }

// Update takes the counts of an answer or a chunk, if it has any.
func (u *Usage) Update(reply []byte) {
	if !MayHaveUsage(reply) {
		return
	}
	usage := gjson.GetBytes(reply, "usage")
	cached := usage.Get("prompt_tokens_details.cached_tokens")
	if !usage.IsObject() {
		usage = gjson.GetBytes(reply, "meta_info") // on Generate
		cached = usage.Get("cached_tokens")
	}
	if usage.IsObject() {
		count := func(value gjson.Result) int { return int(max(int32(value.Int()), 0)) }
		*u = Usage{count(usage.Get("prompt_tokens")), count(cached), count(usage.Get("completion_tokens")), cached.Type == gjson.Number}
	}
}

// count is one number of a usage, which may have more of them than the router knows.
type count struct {
	path  string
	value int64
}

// countsOf lists the numbers of a usage and of its details. Their names must be fit for a path.
func countsOf(usage gjson.Result, prefix string) (counts []count) {
	for name, value := range usage.ForEach {
		switch {
		case !isPlainName(name.Str):
		case value.Type == gjson.Number:
			counts = append(counts, count{prefix + name.Str, value.Int()})
		case value.IsObject() && prefix == "":
			counts = append(counts, countsOf(value, name.Str+".")...)
		}
	}
	return counts
}

func isPlainName(name string) bool {
	for _, c := range name {
		if c != '_' && (c < 'a' || c > 'z') {
			return false
		}
	}
	return name != ""
}

// sumUsage writes the total of some prompts, each with the counts of its parts, over one part's
// usage. A prompt counts once however many parts read it, and as cached only as far as it was for all.
func sumUsage(model string, prompts [][][]count) (string, error) {
	var order []string
	totals := map[string]int64{}
	for _, parts := range prompts {
		least := map[string]int64{}
		for _, counts := range parts {
			for _, c := range counts {
				if _, known := totals[c.path]; !known {
					order, totals[c.path] = append(order, c.path), 0
				}
				if before, seen := least[c.path]; !isOfPrompt(c.path) {
					totals[c.path] += c.value
				} else if !seen || c.value < before {
					least[c.path] = c.value
				}
			}
		}
		for path, value := range least {
			totals[path] += value
		}
	}
	totals["total_tokens"] = totals["prompt_tokens"] + totals["completion_tokens"]
	usage := Editor{JSON: []byte(cmp.Or(model, "{}"))}
	for _, path := range order {
		usage.SetInt(path, totals[path])
	}
	usage.SetInt("total_tokens", totals["total_tokens"])
	return string(usage.JSON), usage.Err
}

func isOfPrompt(path string) bool { return strings.HasPrefix(path, "prompt_tokens") }
