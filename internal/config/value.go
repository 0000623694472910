package config

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
)

type shape int

const (
	null shape = iota
	scalar
	list
	mapping
)

// A value is a piece of configuration that remembers where it was written.
// Aliases and merge keys are already expanded, and a scalar is still text: the
// field that it goes into decides how it reads.
type value struct {
	kind shape
	// name is the value's key in its mapping.
	name     string
	text     string
	children []*value

	source string
	line   int
	path   string
}

// get returns a mapping's value for a key, or nil.
func (v *value) get(name string) *value {
	if v == nil || v.kind != mapping {
		return nil
	}
	for _, child := range v.children {
		if child.name == name {
			return child
		}
	}
	return nil
}

// isSet reports whether v was written and is not null.
func (v *value) isSet() bool {
	return v != nil && v.kind != null
}

// equal compares meanings, so True equals true and the order of keys is free.
func (v *value) equal(other *value) bool {
	if other == nil || v.kind != other.kind || len(v.children) != len(other.children) {
		return false
	}
	switch v.kind {
	case scalar:
		return sameScalar(v.text, other.text)
	case list:
		return slices.EqualFunc(v.children, other.children, (*value).equal)
	}
	return !slices.ContainsFunc(v.children, func(c *value) bool { return !c.equal(other.get(c.name)) })
}

// String describes v for a message.
func (v *value) String() string {
	switch v.kind {
	case null:
		return "an empty value"
	case list:
		return "a list"
	case mapping:
		return "a mapping"
	}
	return strconv.Quote(shorten(v.text))
}

func shorten(text string) string {
	const limit = 60
	if runes := []rune(text); len(runes) > limit {
		return string(runes[:limit]) + "..."
	}
	return text
}

func sameScalar(a, b string) bool {
	if x, ok := parseNumber(a); ok {
		if y, ok := parseNumber(b); ok {
			return x == y
		}
	}
	if x, ok := parseBool(a); ok {
		y, ok := parseBool(b)
		return ok && x == y
	}
	return a == b
}

// parseBool takes YAML 1.1's spellings, and 0 and 1, as TensorRT-LLM does.
func parseBool(text string) (b, ok bool) {
	switch strings.ToLower(strings.TrimSpace(text)) {
	case "true", "yes", "on", "1":
		return true, true
	case "false", "no", "off", "0":
		return false, true
	}
	return false, false
}

// parseNumber reads 0.25, 1e9 and 8_192.
func parseNumber(text string) (float64, bool) {
	n, err := strconv.ParseFloat(strings.TrimSpace(text), 64)
	return n, err == nil && !math.IsNaN(n) && !math.IsInf(n, 0)
}

// isInfinity takes YAML's spelling and Python's.
func isInfinity(text string) bool {
	return slices.Contains([]string{".inf", "inf", "infinity"}, strings.ToLower(strings.TrimPrefix(strings.TrimSpace(text), "+")))
}

// parseInteger reads a whole number that a float64 holds exactly, which is
// ample for any size or count.
func parseInteger(text string) (int64, error) {
	n, ok := parseNumber(text)
	if !ok || n != math.Trunc(n) {
		return 0, fmt.Errorf("%q is not a whole number: write one in digits, with no unit or separator", shorten(text))
	}
	if math.Abs(n) >= 1<<53 {
		return 0, fmt.Errorf("%s is too large: write a number below 2^53", shorten(text))
	}
	return int64(n), nil
}
