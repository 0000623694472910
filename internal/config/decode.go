package config

import (
	"cmp"
	"fmt"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"
)

// A decoder stores values in structs, and collects findings instead of
// stopping at the first.
type decoder struct {
	findings Findings
	// startsWorkers says that the worker options of a router's file are applied.
	startsWorkers bool
	// explains adds findings about keys that mean something else here.
	explains bool
}

func (d *decoder) report(verdict Verdict, at *value, format string, args ...any) {
	d.findings = append(d.findings, Finding{
		Verdict: verdict, Source: at.source, Line: at.line, Key: at.path, Text: fmt.Sprintf(format, args...),
	})
}

func (d *decoder) invalid(at *value, format string, args ...any) {
	d.report(Invalid, at, format, args...)
}

// sorted returns the findings by line. A key that two sections inherit is
// reported once.
func (d *decoder) sorted() Findings {
	slices.SortFunc(d.findings, func(a, b Finding) int {
		return cmp.Or(cmp.Compare(a.Line, b.Line), cmp.Compare(a.String(), b.String()))
	})
	return slices.Compact(d.findings)
}

// A checker has rules that its tags cannot state. It runs once it is filled from v.
type checker interface {
	check(d *decoder, v *value)
}

// decodeStruct stores a mapping in out. Keys that are absent or null keep
// what out holds.
func (d *decoder) decodeStruct(v *value, out reflect.Value) {
	if !d.isMapping(v) {
		return
	}
	for _, child := range v.children {
		if f, ok := findField(out.Type(), child.name); ok {
			d.decodeField(child, f, out.FieldByIndex(f.index))
			d.explain(child, out.Type())
		} else if key, ok := foreignKeysOf[out.Type()].find(child.name); ok {
			key.judge(d, child)
		} else {
			d.unknownKey(child, out.Type())
		}
	}
	if c, ok := out.Addr().Interface().(checker); ok {
		c.check(d, v)
	}
}

func (d *decoder) explain(v *value, t reflect.Type) {
	if difference, ok := differences[t][v.name]; ok && d.explains && difference.appliesTo(v) {
		d.report(Differs, v, "means something else here: %s", difference.text)
	}
}

func (d *decoder) isMapping(v *value) bool {
	if v.isSet() && v.kind != mapping {
		d.invalid(v, `found %s, want a mapping: put "key: value" lines below it, indented`, v)
	}
	return v.kind == mapping
}

func (d *decoder) decodeField(v *value, f field, out reflect.Value) {
	if v.kind == null {
		return
	}
	switch target := out.Addr().Interface().(type) {
	case *CoreList:
		d.decodeCores(v, target)
	case *Buckets:
		d.decodeBuckets(v, target)
	case *[]Secret:
		d.decodeKeys(v, target)
	case *[]int:
		d.decodeCounts(v, f, target)
	case *[]string:
		*target = d.scalars(v)
	case *map[string]string:
		*target = d.variables(v)
	case *map[int]int:
		d.decodeSchedule(v, target)
	case *Servers:
		d.decodeServers(v, target)
	default:
		d.decodeByKind(v, f, out)
	}
}

func (d *decoder) decodeByKind(v *value, f field, out reflect.Value) {
	switch {
	case out.Kind() == reflect.Pointer:
		d.decodeOptional(v, f, out)
	case out.Kind() == reflect.Struct:
		d.decodeStruct(v, out)
	case d.isScalar(v):
		d.decodeScalar(v, f, out)
	}
}

// A defaulter is an optional mapping that means something even when it is empty.
type defaulter interface{ setDefaults() }

// decodeOptional sets a pointer, unless v is a mistake or an empty mapping that means nothing.
func (d *decoder) decodeOptional(v *value, f field, out reflect.Value) {
	mistakes := d.findings.Count(Invalid)
	target := reflect.New(out.Type().Elem())
	section, hasDefaults := target.Interface().(defaulter)
	if hasDefaults {
		section.setDefaults()
	}
	d.decodeByKind(v, f, target.Elem())
	if d.findings.Count(Invalid) == mistakes && (hasDefaults || v.kind == scalar || len(v.children) > 0) {
		out.Set(target)
	}
}

func (d *decoder) isScalar(v *value) bool {
	if v.kind != scalar {
		d.invalid(v, "found %s, want a single value: write it after the colon, in quotes if it starts with { or [", v)
	}
	return v.kind == scalar
}

// scalars returns the items of a list. A lone scalar is a list of one.
func (d *decoder) scalars(v *value) []string {
	var texts []string
	for _, item := range items(v) {
		if item.kind != scalar {
			d.invalid(item, `found %s, want a list of single values: write one on each line, after "- "`, item)
			return nil
		}
		texts = append(texts, strings.TrimSpace(item.text))
	}
	return texts
}

func items(v *value) []*value {
	if v.kind == list {
		return v.children
	}
	return []*value{v}
}

func (d *decoder) decodeScalar(v *value, f field, out reflect.Value) {
	switch out.Kind() {
	case reflect.String:
		if text, ok := d.choose(v, f); ok {
			out.SetString(text)
		}
	case reflect.Bool:
		b, ok := parseBool(v.text)
		if !ok {
			d.invalid(v, "%s is not a truth value: write true or false", v)
			return
		}
		out.SetBool(b)
	case reflect.Int, reflect.Int64:
		n, err := parseInteger(v.text)
		if err != nil {
			d.invalid(v, "%v", err)
		} else if d.inRange(v, f, float64(n)) {
			out.SetInt(n)
		}
	case reflect.Float64:
		n, ok := parseNumber(v.text)
		if f.takesInfinity() && isInfinity(v.text) {
			n, ok = math.Inf(1), true
		}
		if !ok {
			d.invalid(v, "%s is not a number: write one such as 0.25", v)
		} else if d.inRange(v, f, n) {
			out.SetFloat(n)
		}
	default:
		panic("config: no decoder for " + out.Type().String())
	}
}

func (d *decoder) inRange(v *value, f field, n float64) bool {
	plain := func(n float64) string { return strconv.FormatFloat(n, 'f', -1, 64) }
	switch {
	case f.max != nil && !f.takesInfinity() && (n < *f.min || n > *f.max):
		d.invalid(v, "%s is out of range: write a number from %s to %s", shorten(v.text), plain(*f.min), plain(*f.max))
	case f.min != nil && n < *f.min:
		d.invalid(v, "%s is too small: write %s or more, or leave it unset", shorten(v.text), plain(*f.min))
	default:
		return true
	}
	return false
}

// choose returns v's text, in the field's own spelling if it has fixed values.
func (d *decoder) choose(v *value, f field) (string, bool) {
	if len(f.enum) == 0 {
		return v.text, true
	}
	matches := func(choice string) bool { return strings.EqualFold(choice, strings.TrimSpace(v.text)) }
	if i := slices.IndexFunc(f.enum, matches); i >= 0 {
		return f.enum[i], true
	}
	switch {
	case slices.ContainsFunc(f.unbuilt, matches):
		d.report(NotBuilt, v, "%s is not built yet: use %s", v, oneOf(f.enum))
	case slices.ContainsFunc(f.inert, matches):
		d.report(NoEffect, v, "%s has no effect: Baton uses %s in its place", v, f.enum[0])
	default:
		d.invalid(v, "unknown value %s: use %s", v, oneOf(f.enum))
	}
	return "", false
}

// oneOf returns "a, b or c".
func oneOf(choices []string) string {
	last := len(choices) - 1
	if last == 0 {
		return choices[0]
	}
	return strings.Join(choices[:last], ", ") + " or " + choices[last]
}
