package config

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
	"unicode"
)

type object = map[string]any

// A schemaMaker describes what the loader takes, quoted numbers and None
// included. It leaves rules that span several keys to baton check.
type schemaMaker struct {
	// comments are by "Type.Field".
	comments map[string]string
}

func (m schemaMaker) worker() object {
	schema := m.mapping(reflect.ValueOf(DefaultWorker()))
	for name, path := range synonyms {
		schema["properties"].(object)[name] = object{"description": "Another name for " + path + "."}
	}
	return schema
}

func (m schemaMaker) metadata() object {
	schema := m.mapping(reflect.ValueOf(defaultMetadata()))
	schema["required"] = []string{"server_type"}
	return schema
}

func (m schemaMaker) disagg() object {
	worker, section := m.worker(), m.mapping(reflect.ValueOf(DefaultDisagg().ContextServers))
	inheritKeys(section, worker, "worker")
	schema := m.mapping(reflect.ValueOf(DefaultDisagg()))
	inheritKeys(schema, worker, "worker")
	inheritKeys(schema, section, "section")
	delete(schema["properties"].(object), "host")
	schema["definitions"] = object{"worker": worker, "section": section}
	return schema
}

func (m schemaMaker) mapping(defaults reflect.Value) object {
	t := defaults.Type()
	properties, patterns := object{}, object{}
	for _, f := range fieldsOf(t) {
		property := m.property(f, defaults.FieldByIndex(f.index))
		property["description"] = m.comments[ownerOf(t, f).Name()+"."+t.FieldByIndex(f.index).Name]
		properties[f.name] = property
	}
	for name, key := range foreignKeysOf[t] {
		property := object{}
		property["description"] = fmt.Sprintf("%s: %s.", statusOf(key.verdict), key.about)
		if prefix, ok := strings.CutSuffix(name, "*"); ok {
			patterns["^"+prefix] = property
		} else {
			properties[name] = property
		}
	}
	schema := mappingOf(properties)
	if len(patterns) > 0 {
		schema["patternProperties"] = patterns
	}
	return schema
}

func (m schemaMaker) property(f field, byDefault reflect.Value) object {
	if byDefault.Kind() == reflect.Pointer {
		byDefault = reflect.New(f.typ.Elem()).Elem()
		if section, ok := byDefault.Addr().Interface().(defaulter); ok {
			section.setDefaults()
		}
	}
	var schema object
	switch kind := byDefault.Kind(); {
	case f.typ == serversType:
		return object{"allOf": []object{{"$ref": "#/definitions/section"}}}
	case kind == reflect.Struct:
		return m.mapping(byDefault)
	case kind == reflect.Map:
		schema = orText("object")
		schema["additionalProperties"] = object{"type": scalarTypes}
	case f.typ == reflect.TypeFor[Buckets]():
		schema = object{"type": []string{"array", "number", "string", "null"}, "minItems": 1, "items": numberSchema(f, reflect.Float64)}
	case kind == reflect.Slice:
		schema = object{"type": append([]string{"array"}, scalarTypes...), "items": object{"type": []string{"string", "integer"}}}
	case kind == reflect.Bool:
		schema = orText("boolean", anyCase("true", "false", "yes", "no", "on", "off", "0", "1"))
		schema["type"], schema["minimum"], schema["maximum"] = []string{"boolean", "integer", "string", "null"}, 0, 1
	case kind == reflect.String && f.enum != nil:
		schema = orText("", anyCase(slices.Concat(f.enum, f.unbuilt, f.inert)...))
		schema["examples"] = f.enum
	case kind == reflect.String:
		schema = object{"type": scalarTypes}
	default:
		schema = numberSchema(f, kind)
	}
	if !byDefault.IsZero() && !f.takesInfinity() {
		schema["default"] = byDefault.Interface()
	}
	return schema
}

// inheritKeys refers to the keys of a definition that schema lacks.
func inheritKeys(schema, definition object, name string) {
	properties := schema["properties"].(object)
	for key := range definition["properties"].(object) {
		if properties[key] == nil {
			properties[key] = object{"$ref": "#/definitions/" + name + "/properties/" + key}
		}
	}
	schema["patternProperties"] = definition["patternProperties"]
}

// ownerOf is t, or the struct within it that declares f.
func ownerOf(t reflect.Type, f field) reflect.Type {
	if len(f.index) == 1 {
		return t
	}
	return t.FieldByIndex(f.index[:len(f.index)-1]).Type
}

func mappingOf(properties object) object {
	schema := orText("object")
	schema["properties"], schema["additionalProperties"] = properties, false
	return schema
}

var scalarTypes = []string{"string", "number", "boolean", "null"}

func numberSchema(f field, kind reflect.Kind) object {
	const digits = `[-+]?[0-9.][0-9._]*([eE][-+]?[0-9]+)?`
	schema := orText("integer", digits)
	if f.takesInfinity() {
		schema = orText("number", digits, anyCase(".inf", "inf", "infinity"))
	} else if kind == reflect.Float64 {
		schema = orText("number", digits)
	}
	if f.min != nil {
		schema["minimum"] = *f.min
	}
	if f.max != nil && !f.takesInfinity() {
		schema["maximum"] = *f.max
	}
	return schema
}

// orText takes a type, null, and text that is None or matches a pattern.
func orText(typ string, patterns ...string) object {
	return object{
		"type":    append(words(typ), "string", "null"),
		"pattern": "^(" + strings.Join(append(patterns, anyCase("none")), "|") + ")$",
	}
}

// anyCase spells out both cases, since JSON Schema's patterns take no flags.
func anyCase(choices ...string) string {
	var pattern strings.Builder
	for _, r := range regexp.QuoteMeta(strings.Join(choices, " ")) {
		if unicode.IsLetter(r) {
			fmt.Fprintf(&pattern, "[%c%c]", unicode.ToUpper(r), unicode.ToLower(r))
		} else {
			pattern.WriteRune(r)
		}
	}
	return strings.ReplaceAll(pattern.String(), " ", "|")
}

// fieldComments returns each field's doc comment with its key for its Go name,
// and without a last line that points to a method.
func fieldComments(t *testing.T) map[string]string {
	t.Helper()
	comments := map[string]string{}
	for _, name := range []string{"worker.go", "disagg.go", "router.go", "metadata.go", "telemetry.go", "access.go", "fleet.go", "cluster.go", "kubernetes.go", "admission.go", "parallel.go", "transceiver.go"} {
		file, err := parser.ParseFile(token.NewFileSet(), name, nil, parser.ParseComments)
		if err != nil {
			t.Fatal(err)
		}
		var typeName string
		for node := range ast.Preorder(file) {
			if spec, ok := node.(*ast.TypeSpec); ok {
				typeName = spec.Name.Name
			} else if f, ok := node.(*ast.Field); ok && f.Tag != nil {
				text, _, _ := strings.Cut(f.Doc.Text(), "\nUse [")
				key := reflect.StructTag(strings.Trim(f.Tag.Value, "`")).Get("yaml")
				comments[typeName+"."+f.Names[0].Name] = key + strings.TrimPrefix(strings.Join(strings.Fields(text), " "), f.Names[0].Name)
			}
		}
	}
	return comments
}
