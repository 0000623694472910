package config

import (
	"cmp"
	"maps"
	"reflect"
	"slices"
	"strings"
)

// maxSuggestions keeps a large file that is no config at all from taking seconds.
const maxSuggestions = 1000

// unknownKey reports a key that none of the given types has, with the most
// likely remedy: another spelling, another depth, or another file.
func (d *decoder) unknownKey(v *value, types ...reflect.Type) {
	if len(d.findings) >= maxSuggestions {
		d.invalid(v, "unknown key")
		return
	}
	var names []string
	for _, t := range types {
		names = append(names, keyNames(t)...)
	}
	if home, ok := homeOf(v.name); ok {
		d.invalid(v, "the key is in the wrong place: it belongs %s", home)
		return
	}
	d.suggest(v, names)
}

func (d *decoder) suggest(v *value, names []string) {
	if name, ok := Nearest(cmp.Or(misspellings[v.name], v.name), names); ok {
		d.invalid(v, "unknown key: did you mean %s?", name)
	} else {
		d.invalid(v, "unknown key: remove it, or find its name in docs/configuration.md")
	}
}

// homeOf says where a correctly spelled key should stand.
func homeOf(name string) (string, bool) {
	if section, ok := workerSection(name); ok {
		return "under " + section, true
	}
	switch {
	case knows(workerType, name):
		return "among the worker's own options, with less indentation", true
	case knows(disaggType, name):
		return "at the top level of the router's file (baton disaggregated -c)", true
	case knows(serversType, name):
		return "under context_servers or generation_servers, in the router's file", true
	case knows(routerType, name):
		return "under router, in context_servers or generation_servers", true
	}
	return "", false
}

// workerSection finds the nested mapping of a worker's options that has a key.
func workerSection(name string) (string, bool) {
	for _, f := range fieldsOf(workerType) {
		if f.typ.Kind() == reflect.Struct && knows(f.typ, name) && !knows(workerType, name) {
			return f.name, true
		}
	}
	return "", false
}

// keyNames lists t's keys, ours first so that they win a tie.
func keyNames(t reflect.Type) []string {
	var names []string
	for _, f := range fieldsOf(t) {
		names = append(names, f.name)
	}
	if t == workerType {
		names = append(names, slices.Sorted(maps.Keys(synonyms))...)
	}
	return append(names, foreignKeysOf[t].names()...)
}

func (keys foreignKeys) names() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(keys)), func(name string) bool { return strings.HasSuffix(name, "*") })
}

// Nearest returns the name that typed is most likely a misspelling of.
func Nearest(typed string, names []string) (string, bool) {
	typed = strings.ToLower(strings.ReplaceAll(shorten(typed), "-", "_"))
	best, fewest := "", max(2, len(typed)/3)+1
	for _, name := range names {
		if max(len(typed)-len(name), len(name)-len(typed)) >= fewest {
			continue
		}
		if edits := editDistance(typed, name); edits < fewest {
			best, fewest = name, edits
		}
	}
	return best, best != ""
}

// editDistance counts the insertions, deletions and substitutions from a to b.
func editDistance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0] = i + 1
		for j := range len(b) {
			substitute := diagonal
			if a[i] != b[j] {
				substitute++
			}
			diagonal = row[j+1]
			row[j+1] = min(substitute, row[j]+1, diagonal+1)
		}
	}
	return row[len(b)]
}
