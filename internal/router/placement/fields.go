package placement

import (
	"bytes"
	"encoding/json/jsontext"
	"math"

	"github.com/tidwall/gjson"
)

// isList reports whether some JSON is an array with something in it.
func isList(raw []byte) bool { return bytes.HasPrefix(raw, []byte("[")) && firstElement(raw) != ']' }

func firstElement(list []byte) byte { return bytes.TrimLeft(list[1:], " \t\r\n")[0] }

// first takes the first prompt of a list of them.
func first(raw []byte) []byte {
	if isList(raw) && (firstElement(raw) == '"' || firstElement(raw) == '[') {
		return []byte(gjson.GetBytes(raw, "0").Raw)
	}
	return raw
}

// parseIDs reads a JSON list of ids. Whatever else is in it gives ids that match nothing.
func parseIDs(list []byte) []int32 {
	ids := make([]int32, 0, bytes.Count(list, []byte(","))+1)
	id, sign := int32(0), int32(1)
	for _, c := range list {
		if digit := c - '0'; digit <= 9 {
			id = id*10 + int32(digit)
		} else if c == ',' {
			ids, id, sign = append(ids, sign*id), 0, 1
		} else if c == '-' {
			sign = -1
		}
	}
	return append(ids, sign*id)
}

func (p *prompt) count(name string, otherwise int) int { return countIn(p.body.Get(name), otherwise) }

func countIn(value gjson.Result, otherwise int) int {
	if value.Type == gjson.Number && value.Num >= 1 {
		return int(min(value.Num, math.MaxInt32))
	}
	return otherwise
}

func (p *prompt) flag(name string, otherwise bool) bool {
	if value := p.body.Get(name); value.IsBool() {
		return value.Bool()
	}
	return otherwise
}

// raw is a field as a worker gives it to the template, for which an empty list is none.
func (p *prompt) raw(name string) jsontext.Value {
	if field := p.body.Raw(name); isList(field) || !bytes.HasPrefix(field, []byte("[")) {
		return field
	}
	return nil
}
