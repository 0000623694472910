package chat

import (
	"bytes"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"io"
	"strconv"

	"github.com/ardanlabs/jinja"
)

// maxDepth limits the nesting of JSON values, and so the recursion of a template that walks them.
const maxDepth = 128

// parseJSON makes a template value as Python's json.loads would. Empty input is None.
func parseJSON(field string, raw []byte) (jinja.Value, error) {
	if len(raw) == 0 {
		return jinja.None(), nil
	}
	dec := jsontext.NewDecoder(bytes.NewBuffer(raw))
	value, err := readValue(dec)
	if err != nil {
		return value, fmt.Errorf("%s is not usable JSON: %w", field, err)
	}
	if _, err := dec.ReadToken(); !errors.Is(err, io.EOF) {
		return value, fmt.Errorf("%s is not usable JSON: text follows the value", field)
	}
	return value, nil
}

func readValue(dec *jsontext.Decoder) (jinja.Value, error) {
	token, err := dec.ReadToken()
	if err != nil {
		return jinja.None(), err
	}
	if dec.StackDepth() > maxDepth {
		return jinja.None(), fmt.Errorf("it is nested more than %d deep", maxDepth)
	}
	switch token.Kind() {
	case '{':
		return readObject(dec)
	case '[':
		return readArray(dec)
	case '"':
		return jinja.NewString(token.String()), nil
	case '0':
		return number(token.String())
	case 't', 'f':
		return jinja.NewBool(token.Bool()), nil
	default:
		return jinja.None(), nil
	}
}

func readObject(dec *jsontext.Decoder) (jinja.Value, error) {
	object := jinja.NewDict()
	for {
		token, err := dec.ReadToken()
		if err != nil || token.Kind() == '}' {
			return object, err
		}
		name := token.String()
		value, err := readValue(dec)
		if err != nil {
			return object, err
		}
		object.AsDict().Set(name, value)
	}
}

func readArray(dec *jsontext.Decoder) (jinja.Value, error) {
	var items []jinja.Value
	for dec.PeekKind() != ']' {
		item, err := readValue(dec)
		if err != nil {
			return item, err
		}
		items = append(items, item)
	}
	_, err := dec.ReadToken()
	return jinja.NewList(items), err
}

// number keeps 1 apart from 1.0. The library has no integers beyond 64 bits, so those become floats.
func number(text string) (jinja.Value, error) {
	if n, err := strconv.ParseInt(text, 10, 64); err == nil {
		return jinja.NewInt(n), nil
	}
	f, err := strconv.ParseFloat(text, 64)
	if err != nil {
		return jinja.None(), fmt.Errorf("the number %.32s is out of range", text)
	}
	return jinja.NewFloat(f), nil
}

// member returns an object's member, which is undefined if it is absent.
func member(object jinja.Value, name string) jinja.Value { return object.AsDict().Data[name] }

func isAbsent(value jinja.Value) bool { return value.IsUndefined() || value.IsNone() }

func wrongType(field string, found jinja.Value, want string) error {
	return fmt.Errorf("%s is %s: it must be %s", field, describe(found), want)
}

func describe(value jinja.Value) string {
	switch {
	case value.IsUndefined():
		return "missing"
	case value.IsNone():
		return "null"
	case value.IsString():
		return fmt.Sprintf("%.40q", value.AsString())
	case value.IsBool():
		return "a boolean"
	case value.IsNumber():
		return "a number"
	case value.IsList():
		return "an array"
	default:
		return "an object"
	}
}
