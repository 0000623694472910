package config

import (
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"
	"unicode"
)

// A field is one key that Baton acts on, as its struct tags describe it:
//
//	yaml:"name"      the key
//	range:"1,64"     inclusive bounds; the upper one may be left out, or be inf
//	enum:"a,b"       the values, taken in any letter case
//	unbuilt:"c,d"    TensorRT-LLM's other values, which stop start-up
//	inert:"e,f"      TensorRT-LLM's other values, which have no effect
//	for:"g,h"        the types of router that read it
//
// The tags are the only description of a key, so any other view of the options
// can be made from them.
type field struct {
	name     string
	index    []int
	typ      reflect.Type
	min, max *float64
	enum     []string
	unbuilt  []string
	inert    []string
	routers  []string
}

// knownFields maps a type to its fields, since a file asks for them at every key.
var knownFields sync.Map

// fieldsOf lists a struct's keys, with those of the structs that it embeds.
func fieldsOf(t reflect.Type) []field {
	fields, ok := knownFields.Load(t)
	if !ok {
		fields, _ = knownFields.LoadOrStore(t, readTags(t))
	}
	return fields.([]field)
}

func readTags(t reflect.Type) []field {
	var fields []field
	for f := range t.Fields() {
		if f.Anonymous {
			for _, inner := range readTags(f.Type) {
				inner.index = slices.Concat(f.Index, inner.index)
				fields = append(fields, inner)
			}
		}
		name := f.Tag.Get("yaml")
		if name == "" || name == "-" {
			continue
		}
		low, high, _ := strings.Cut(f.Tag.Get("range"), ",")
		fields = append(fields, field{
			name:    name,
			index:   f.Index,
			typ:     f.Type,
			min:     bound(low),
			max:     bound(high),
			enum:    words(f.Tag.Get("enum")),
			unbuilt: words(f.Tag.Get("unbuilt")),
			inert:   words(f.Tag.Get("inert")),
			routers: words(f.Tag.Get("for")),
		})
	}
	return fields
}

// takesInfinity reports whether .inf is one of the field's values.
func (f field) takesInfinity() bool {
	return f.max != nil && math.IsInf(*f.max, 1)
}

func findField(t reflect.Type, name string) (field, bool) {
	for _, f := range fieldsOf(t) {
		if f.name == name {
			return f, true
		}
	}
	return field{}, false
}

// knows reports whether name is a key of t: ours, or only TensorRT-LLM's.
func knows(t reflect.Type, name string) bool {
	_, ours := findField(t, name)
	_, theirs := foreignKeysOf[t].find(name)
	_, isSynonym := synonyms[name]
	return ours || theirs || isSynonym && t == workerType
}

func bound(text string) *float64 {
	n, err := strconv.ParseFloat(text, 64)
	if err != nil {
		return nil
	}
	return &n
}

// words splits a list at commas and white space. An empty one is nil.
func words(text string) []string {
	return slices.Collect(strings.FieldsFuncSeq(text, func(r rune) bool { return r == ',' || unicode.IsSpace(r) }))
}
