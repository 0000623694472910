package api

import (
	"bytes"
	"encoding/json/jsontext"
	"errors"
	"io"
	"iter"
	"net/http"
	"slices"
	"sync"

	"github.com/tidwall/gjson"
)

// Object is a JSON object whose members can be read and replaced without another pass
// over it, which for a long prompt would cost more than all else that a router does.
// It shares the bytes that it was made from, and never changes them.
type Object struct {
	members []Member
	source  []byte // nil once edited
}

// Member is a name, and the JSON of its value.
type Member struct {
	Name string
	Raw  []byte
}

// MaxMembers is far more than any request has. Members are sought one by one, and their list is copied for each edit.
const MaxMembers = 1024

var decoders = sync.Pool{New: func() any { return new(jsontext.Decoder) }}

// ParseObject is CheckJSON, and notes where the members are.
func ParseObject(body []byte) (Object, error) {
	decoder := decoders.Get().(*jsontext.Decoder)
	defer decoders.Put(decoder)
	defer decoder.Reset(http.NoBody) // so that it does not keep the body
	decoder.Reset(bytes.NewBuffer(body))
	if decoder.PeekKind() != '{' {
		return Object{}, Errorf(http.StatusBadRequest, "the request body must be a JSON object")
	}
	o := Object{source: body, members: make([]Member, 0, 8)}
	_, err := decoder.ReadToken()
	for err == nil {
		var token jsontext.Token
		if token, err = decoder.ReadToken(); err != nil || token.Kind() == '}' {
			break
		}
		if len(o.members) == MaxMembers {
			return Object{}, Errorf(http.StatusBadRequest, "the request body has more fields than the limit of %d", MaxMembers)
		}
		name, start := token.String(), decoder.InputOffset()
		if err := skipValue(decoder); err != nil {
			return Object{}, err
		}
		o.members = append(o.members, Member{name, bytes.TrimLeft(body[start:decoder.InputOffset()], ": \t\r\n")})
	}
	if err != nil {
		return Object{}, syntaxError(err)
	}
	if _, err := decoder.ReadToken(); !errors.Is(err, io.EOF) {
		return Object{}, Errorf(http.StatusBadRequest, "the request body goes on after its JSON object")
	}
	return o, nil
}

// skipValue reads the value of a member of the outermost object.
func skipValue(decoder *jsontext.Decoder) error {
	if isFlatList(decoder) { // a prompt's ids, for which a call for each token would take a millisecond
		if _, err := decoder.ReadValue(); err != nil {
			return syntaxError(err)
		}
		return nil
	}
	for {
		if _, err := decoder.ReadToken(); err != nil {
			return syntaxError(err)
		}
		if decoder.StackDepth() == 1 {
			return nil
		}
		if decoder.StackDepth() > MaxDepth {
			return Invalid(fieldAt(decoder.StackPointer()), "nests deeper than the limit of %d", MaxDepth)
		}
	}
}

// isFlatList says whether the next value is a list that has no strings, lists or objects.
func isFlatList(decoder *jsontext.Decoder) bool {
	rest, isList := bytes.CutPrefix(bytes.TrimLeft(decoder.UnreadBuffer(), ": \t\r\n"), []byte("["))
	if !isList || len(rest) == 0 || rest[0] < '0' || rest[0] > '9' {
		return false
	}
	items, _, _ := bytes.Cut(rest, []byte("]"))
	return bytes.IndexByte(items, '[') < 0 && bytes.IndexByte(items, '{') < 0 && bytes.IndexByte(items, '"') < 0
}

// IsZero reports whether o was neither parsed nor given a member.
func (o Object) IsZero() bool { return o.source == nil && o.members == nil }

func (o Object) find(name string) int {
	return slices.IndexFunc(o.members, func(m Member) bool { return m.Name == name })
}

// Raw is the JSON of a member, or nil. It copies nothing.
func (o Object) Raw(name string) []byte {
	if i := o.find(name); i >= 0 {
		return o.members[i].Raw
	}
	return nil
}

// Get parses a copy of a member, so it is for the small ones.
func (o Object) Get(name string) gjson.Result { return gjson.ParseBytes(o.Raw(name)) }

// Members yields each name and its JSON, in order.
func (o Object) Members() iter.Seq2[string, []byte] {
	return func(yield func(string, []byte) bool) {
		for _, m := range o.members {
			if !yield(m.Name, m.Raw) {
				return
			}
		}
	}
}

// With returns o with some members set: in their places, or else last. A nil Raw removes its member.
func (o Object) With(changes ...Member) Object {
	shared := true
	for _, change := range changes {
		i := o.find(change.Name)
		if i < 0 && change.Raw == nil {
			continue
		}
		if shared {
			o, shared = Object{members: append(make([]Member, 0, len(o.members)+len(changes)), o.members...)}, false
		}
		switch {
		case i < 0:
			o.members = append(o.members, change)
		case change.Raw == nil:
			o.members = slices.Delete(o.members, i, i+1)
		default:
			o.members[i] = change
		}
	}
	return o
}

// Only is the JSON of an object with those of the named members that o has.
func (o Object) Only(names ...string) []byte {
	kept := make([]Member, 0, len(names))
	for _, m := range o.members {
		if slices.Contains(names, m.Name) {
			kept = append(kept, m)
		}
	}
	return Object{members: kept}.Bytes()
}

// Bytes is the JSON of o. It copies every value, unless o is as it was parsed.
func (o Object) Bytes() []byte {
	pieces := o.Pieces()
	if len(pieces) == 1 {
		return pieces[0]
	}
	return bytes.Join(pieces, nil)
}

// sharedBytes is the size from which a value is cheaper to point to than to copy.
const sharedBytes = 4 << 10

// Pieces is the JSON of o in parts, to be written in turn. Long values are not copied.
func (o Object) Pieces() (pieces [][]byte) {
	if o.source != nil {
		return [][]byte{o.source}
	}
	size := len("{}")
	for _, m := range o.members {
		if size += len(`"":,`) + len(m.Name); len(m.Raw) < sharedBytes {
			size += len(m.Raw)
		}
	}
	text := append(make([]byte, 0, size), '{')
	for i, m := range o.members {
		if i > 0 {
			text = append(text, ',')
		}
		text, _ = jsontext.AppendQuote(text, m.Name) // it mends a name that is not UTF-8
		if text = append(text, ':'); len(m.Raw) < sharedBytes {
			text = append(text, m.Raw...)
		} else {
			pieces, text = append(pieces, text, m.Raw), text[len(text):]
		}
	}
	return append(pieces, append(text, '}'))
}
