package translate

import (
	"encoding/json/jsontext"
	"fmt"
	"iter"
	"slices"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"

	"baton/internal/api"
	"baton/internal/config"
)

// quoteBytes is the most of a client's text that an error repeats.
const quoteBytes = 80

// value is a part of a client's request. Null counts as absent. Reading goes on after
// an error, of which only the first is kept, so a reader need not check at each step.
type value struct {
	gjson.Result
	name string // such as messages[0].role
	err  *error
}

func (v value) isSet() bool { return v.Type != gjson.Null }

func (v value) raw() jsontext.Value { return jsontext.Value(v.Raw) }

func (v value) member(key string, found gjson.Result) value {
	return value{found, strings.TrimPrefix(v.name+"."+api.Excerpt(key, quoteBytes), "."), v.err}
}

func (v value) get(key string) value { return v.member(key, v.Get(key)) }

func (v value) refuse(format string, args ...any) {
	if *v.err == nil {
		*v.err = api.Invalid(v.name, format, args...)
	}
}

func (v value) want(what string) {
	if v.isSet() {
		v.refuse("must be %s, not %s", what, api.Excerpt(v.Raw, quoteBytes))
	} else {
		v.refuse("is required, and must be %s", what)
	}
}

// required refuses an absent value.
func (v value) required() value {
	if !v.isSet() {
		v.refuse("is required")
	}
	return v
}

// only refuses all but an object with some of these members, or nothing.
func (v value) only(known ...string) value {
	if v.isSet() && !v.IsObject() {
		v.want("an object")
		return v
	}
	for key, found := range v.ForEach {
		if found.Type == gjson.Null || slices.Contains(known, key.Str) {
			continue
		}
		if meant, ok := config.Nearest(key.Str, known); ok {
			v.member(key.Str, found).refuse("is not supported: leave it out, or did you mean %s?", meant)
		} else {
			v.member(key.Str, found).refuse("is not supported: leave it out")
		}
	}
	return v
}

// neutral refuses all but nothing, or some JSON at which a field asks for nothing that Baton lacks.
func (v value) neutral(why string, harmless ...string) {
	if v.isSet() && !slices.Contains(harmless, v.Get("@ugly").Raw) && !slices.Contains(harmless, v.Raw) {
		v.refuse("is not supported, since %s: leave it out", why)
	}
}

func (v value) text() string {
	if v.Type != gjson.String {
		v.want("a string")
	}
	return v.Str
}

// flag is false if absent.
func (v value) flag() bool {
	if v.isSet() && !v.IsBool() {
		v.want("true or false")
	}
	return v.Type == gjson.True
}

// oneOf takes a string from a list, in which "" allows it to be absent.
func (v value) oneOf(allowed ...string) string {
	if !slices.Contains(allowed, v.Str) || v.isSet() && v.Str == "" {
		var quoted []string
		for _, word := range slices.DeleteFunc(slices.Clone(allowed), func(word string) bool { return word == "" }) {
			quoted = append(quoted, strconv.Quote(word))
		}
		v.want(strings.Join(quoted, " or "))
	}
	return v.Str
}

// elements yields those of a list, or none if it is absent.
func (v value) elements() iter.Seq[value] {
	return func(yield func(value) bool) {
		if !v.IsArray() {
			if v.isSet() {
				v.want("a list")
			}
			return
		}
		i := 0
		for _, element := range v.ForEach {
			if *v.err != nil || !yield(value{element, fmt.Sprintf("%s[%d]", v.name, i), v.err}) {
				return
			}
			i++
		}
	}
}

// texts reads a string, or a list of parts from each of which read takes one.
func (v value) texts(read func(part value) string) string {
	if v.Type == gjson.String {
		return v.Str
	}
	if v.isSet() && !v.IsArray() {
		v.want("a string or a list")
	}
	var texts []string
	for part := range v.elements() {
		texts = append(texts, read(part))
	}
	return strings.Join(texts, "\n")
}
