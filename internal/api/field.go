package api

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/tidwall/gjson"

	"baton/internal/config"
)

// quoteBytes is how much of a client's name or value an error repeats.
const quoteBytes = 80

// field is a value in a checked body, and the name that errors call it by.
type field struct {
	name string
	gjson.Result
}

// reader checks a field that is not null, and stores it.
type reader func(field) error

// schema lists every member that an object may have. Null counts as absent.
type schema map[string]reader

func (s schema) read(object field) error {
	if !object.IsObject() {
		return object.want("an object")
	}
	for key, value := range object.ForEach {
		if err := s.readMember(object, key.Str, value); err != nil {
			return err
		}
	}
	return nil
}

func (s schema) readMember(object field, key string, value gjson.Result) error {
	member := object.member(key, value)
	read, known := s[key]
	if !known {
		return s.unknown(member.name, key)
	}
	if value.Type == gjson.Null {
		return nil
	}
	return read(member)
}

func (s schema) unknown(name, key string) error {
	if meant, ok := config.Nearest(key, slices.Sorted(maps.Keys(s))); ok {
		return Invalid(name, "is not a known field: did you mean %s?", meant)
	}
	return Invalid(name, "is not a known field: leave it out")
}

func (f field) member(key string, value gjson.Result) field {
	key = Excerpt(key, quoteBytes)
	if f.name == "" {
		return field{key, value}
	}
	return field{f.name + "." + key, value}
}

func (f field) get(key string) field { return f.member(key, f.Get(key)) }

func (f field) element(index int, value gjson.Result) field {
	return field{fmt.Sprintf("%s[%d]", f.name, index), value}
}

func (f field) want(what string) error {
	return Invalid(f.name, "is %s, but must be %s", Excerpt(cmp.Or(f.Raw, "missing"), quoteBytes), what)
}
