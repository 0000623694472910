package config

import (
	"maps"
	"reflect"
	"slices"
	"strings"
)

// A foreignKey is an option of TensorRT-LLM that has no field here. When its
// feature is built, it leaves these tables and becomes a field.
type foreignKey struct {
	verdict Verdict
	// about is why a key has no effect, or the name of the missing feature.
	about string
	// neutral holds the values, beside null, that ask for nothing.
	neutral []string
}

// foreignKeys maps names to keys. A name that ends in * is a prefix.
type foreignKeys map[string]foreignKey

func (keys foreignKeys) find(name string) (foreignKey, bool) {
	if key, ok := keys[name]; ok {
		return key, true
	}
	for pattern, key := range keys {
		if prefix, ok := strings.CutSuffix(pattern, "*"); ok && strings.HasPrefix(name, prefix) {
			return key, true
		}
	}
	return foreignKey{}, false
}

func (key foreignKey) judge(d *decoder, v *value) {
	switch {
	case key.verdict == NoEffect:
		d.report(NoEffect, v, "has no effect: %s", key.about)
	case key.isNeutral(v):
	case key.wants(v) != "":
		d.invalid(v, "found %s, want %s", v, key.wants(v))
	case len(key.neutral) > 0:
		d.report(NotBuilt, v, "%s is not built yet: set this to %s, or leave it out", key.about, key.neutral[0])
	default:
		d.report(NotBuilt, v, "%s is not built yet: leave this out", key.about)
	}
}

func (key foreignKey) isNeutral(v *value) bool {
	if v.kind != scalar {
		return len(v.children) == 0
	}
	return v.text == "" || slices.ContainsFunc(key.neutral, func(neutral string) bool {
		return strings.EqualFold(neutral, v.text) || sameScalar(neutral, v.text)
	})
}

// wants names the type that v lacks, going by the key's neutral value, or returns "".
func (key foreignKey) wants(v *value) string {
	if len(key.neutral) == 0 {
		return ""
	}
	_, wantsNumber := parseNumber(key.neutral[0])
	if _, isNumber := parseNumber(v.text); wantsNumber && !isNumber {
		return "a number"
	}
	if _, isBool := parseBool(v.text); key.neutral[0] == "false" && !isBool {
		return "true or false"
	}
	return ""
}

func noEffect(reason, names string) foreignKeys {
	return each(names, foreignKey{verdict: NoEffect, about: reason})
}

func notBuilt(feature, names string, neutral ...string) foreignKeys {
	return each(names, foreignKey{verdict: NotBuilt, about: feature, neutral: neutral})
}

func each(names string, key foreignKey) foreignKeys {
	keys := foreignKeys{}
	for _, name := range words(names) {
		keys[name] = key
	}
	return keys
}

func union(groups ...foreignKeys) foreignKeys {
	keys := foreignKeys{}
	for _, group := range groups {
		maps.Copy(keys, group)
	}
	return keys
}

// A difference is what a key means here, where that is not what it means in TensorRT-LLM.
type difference struct {
	text string
	// only narrows it to one value; "null" is that value.
	only string
}

func (diff difference) appliesTo(v *value) bool {
	if !v.isSet() {
		return diff.only == "null"
	}
	return diff.only == "" || strings.EqualFold(diff.only, strings.TrimSpace(v.text))
}

var (
	workerType   = reflect.TypeFor[Worker]()
	disaggType   = reflect.TypeFor[Disagg]()
	serversType  = reflect.TypeFor[Servers]()
	routerType   = reflect.TypeFor[Router]()
	metadataType = reflect.TypeFor[Metadata]()
)
