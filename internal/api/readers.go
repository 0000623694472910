package api

import (
	"encoding/json/jsontext"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"
)

// wholeNumber reads the digits themselves, since ids do not fit a float64.
// Small numbers may also be spelled as 5.0 or 1e3.
func wholeNumber(value gjson.Result) (int64, bool) {
	if value.Type != gjson.Number {
		return 0, false
	}
	if n, err := strconv.ParseInt(value.Raw, 10, 64); err == nil {
		return n, true
	}
	return int64(value.Num), value.Num == math.Trunc(value.Num) && math.Abs(value.Num) < 1<<53
}

func boolean(dst *bool) reader {
	return func(f field) error {
		if !f.IsBool() {
			return f.want("true or false")
		}
		*dst = f.Bool()
		return nil
	}
}

func text(dst *string) reader {
	return func(f field) error {
		if f.Type != gjson.String {
			return f.want("a string")
		}
		*dst = f.Str
		return nil
	}
}

// someText reads a string that has more than white space.
func someText(dst *string) reader {
	return func(f field) error {
		if strings.TrimSpace(f.Str) == "" {
			return f.want("a string that is not empty")
		}
		*dst = f.Str
		return nil
	}
}

func integer[T int | int64](dst *T, lowest, highest T) reader {
	return func(f field) error {
		n, ok := wholeNumber(f.Result)
		if !ok || n < int64(lowest) || n > int64(highest) {
			return f.want(fmt.Sprintf("an integer from %d to %d", lowest, highest))
		}
		*dst = T(n)
		return nil
	}
}

// count reads an integer from lowest up.
func count(dst *int, lowest int) reader { return integer(dst, lowest, math.MaxInt32) }

func number(dst *float32, lowest, highest float64, want string) reader {
	return func(f field) error {
		if f.Type != gjson.Number || f.Num < lowest || f.Num > highest {
			return f.want(want)
		}
		*dst = float32(f.Num)
		return nil
	}
}

func between(dst *float32, lowest, highest float64) reader {
	return func(f field) error {
		if number(dst, lowest, highest, "")(f) != nil {
			return f.want(fmt.Sprintf("a number from %g to %g", lowest, highest))
		}
		return nil
	}
}

// tokenIDs leaves the vocabulary's size to whoever knows the model.
func tokenIDs(dst *[]int32) reader {
	return func(f field) error {
		if !f.IsArray() {
			return f.want("a list of token ids")
		}
		if ids := plainIDs(f.Raw); ids != nil {
			*dst = ids
			return nil
		}
		ids := []int32{}
		for _, value := range f.ForEach {
			id, ok := wholeNumber(value)
			if !ok || id < 0 || id > math.MaxInt32 {
				return f.element(len(ids), value).want("a token id")
			}
			ids = append(ids, int32(id))
		}
		*dst = ids
		return nil
	}
}

// plainIDs reads a valid list as programs write one: short whole numbers, and at most spaces.
// For any other it returns nil. It is many times quicker than gjson.
func plainIDs(list string) []int32 {
	const tooLong = math.MaxInt32 / 10
	ids, id := make([]int32, 0, strings.Count(list, ",")+1), int32(0)
	for i := 1; i < len(list); i++ {
		switch b := list[i]; {
		case b-'0' <= 9 && id < tooLong:
			id = 10*id + int32(b-'0')
		case b == ',', b == ']' && list[i-1]-'0' <= 9:
			ids, id = append(ids, id), 0
		case b != ' ':
			return nil
		}
	}
	return ids
}

// rawObject keeps an object's bytes, and so the order of its keys.
func rawObject(dst *jsontext.Value) reader {
	return func(f field) error {
		if !f.IsObject() {
			return f.want("an object")
		}
		*dst = jsontext.Value(f.Raw)
		return nil
	}
}

// objects checks each object of a list, and keeps the list's bytes unless it is empty.
func objects(dst *jsontext.Value, check reader) reader {
	return func(f field) error {
		if !f.IsArray() {
			return f.want("a list of objects")
		}
		seen := 0
		for _, value := range f.ForEach {
			object := f.element(seen, value)
			if !object.IsObject() {
				return object.want("an object")
			}
			if err := check(object); err != nil {
				return err
			}
			seen++
		}
		if seen > 0 {
			*dst = jsontext.Value(f.Raw)
		}
		return nil
	}
}

// unsupported reads a known field of a feature that Baton lacks. Clients often
// spell out defaults, so the neutral values, given as canonical JSON, pass.
func unsupported(neutral ...string) reader {
	return func(f field) error {
		const longestNeutral = 256 // with generous white space
		if len(f.Raw) <= longestNeutral {
			value := jsontext.Value(f.Raw)
			if value.Canonicalize() == nil && slices.Contains(neutral, string(value)) {
				return nil
			}
		}
		if len(neutral) == 0 {
			return Invalid(f.name, "is not supported: leave it out")
		}
		return Invalid(f.name, "%s is not supported: leave it out or set it to %s",
			Excerpt(f.Raw, quoteBytes), strings.Join(neutral, " or "))
	}
}
