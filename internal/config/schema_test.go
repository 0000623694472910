package config

import (
	"bytes"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"flag"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
	"unicode"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"go.yaml.in/yaml/v4"
)

//go:generate go test -run IsCurrent -update

var update = flag.Bool("update", false, "rewrite the files that are made from this package's types")

// wantCurrent compares a file of the repository with what it should hold.
func wantCurrent(t *testing.T, path string, want []byte) {
	t.Helper()
	if *update {
		if err := os.WriteFile("../../"+path, want, 0o644); err != nil {
			t.Fatal(err)
		}
	}
	if !bytes.Equal(readRepoFile(t, path).Data, want) {
		t.Errorf("%s is out of date: run make generate", path)
	}
}

func schemaPath(kind Kind) string { return fmt.Sprintf("schema/%s.schema.json", kind) }

func TestSchemaIsCurrent(t *testing.T) {
	m := schemaMaker{comments: fieldComments(t)}
	for kind, schema := range map[Kind]object{WorkerFile: m.worker(), DisaggFile: m.disagg(), MetadataFile: m.metadata()} {
		schema["$schema"] = "http://json-schema.org/draft-07/schema#" // the draft that editors know best
		schema["$comment"] = "Made by make generate from the types in internal/config."
		schema["title"] = fmt.Sprintf("Baton %s file", kind)
		data, err := json.Marshal(schema, json.Deterministic(true), jsontext.WithIndent("  "))
		if err != nil {
			t.Fatal(err)
		}
		wantCurrent(t, schemaPath(kind), append(data, '\n'))
	}
}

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
	for _, name := range []string{"worker.go", "disagg.go", "router.go", "metadata.go", "telemetry.go", "access.go", "fleet.go", "parallel.go", "transceiver.go"} {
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

// validator returns a function that judges a file by the committed schema of a kind.
func validator(t *testing.T) func(Kind, File) error {
	t.Helper()
	schemas := map[Kind]*jsonschema.Schema{}
	for _, kind := range []Kind{WorkerFile, DisaggFile, MetadataFile} {
		var err error
		if schemas[kind], err = jsonschema.NewCompiler().Compile("../../" + schemaPath(kind)); err != nil {
			t.Fatal(err)
		}
	}
	return func(kind Kind, file File) error {
		var document any
		if err := yaml.Unmarshal(file.Data, &document); err != nil {
			return err
		}
		return schemas[kind].Validate(document)
	}
}

// wantValid checks that the loader and the schema both take each file of a folder.
func wantValid(t *testing.T, folder string) {
	t.Helper()
	paths, err := filepath.Glob(filepath.Join("../..", folder, "*.yaml"))
	if err != nil || len(paths) == 0 {
		t.Fatalf("%s has no YAML files: %v", folder, err)
	}
	validate := validator(t)
	for _, path := range paths {
		file := readRepoFile(t, filepath.Join(folder, filepath.Base(path)))
		kind, findings := Check(file)
		if err := validate(kind, file); err != nil || findings.Count(Invalid) > 0 {
			t.Errorf("%s: the schema says %v, and the loader %v", path, err, findings)
		}
	}
}

func TestExamplesMatchTheSchema(t *testing.T) { wantValid(t, "examples") }

func TestSchemaAgreesWithTheLoader(t *testing.T) {
	validate := validator(t)
	for text, isValid := range map[string]bool{
		"":                      true,
		"max_batch_size: '8'":   true,
		"max_seq_len: None":     true,
		"kv_cache_config: None": true,
		"ray_workers: 1\nhf_revision: 1.10\ncores: [1, 2]":      true,
		"cache_transceiver_config: {backend: ucx}":              true,
		"enable_chunked_prefill: yes":                           true,
		"context_servers: {ray_workers: 1, urls: [a:1]}":        true,
		"router: {type: KV_CACHE_AWARE, load_cap: inf}":         true,
		"server_type: etcd\nrefresh_interval: 1":                true,
		"max_bach_size: 8":                                      false,
		"max_batch_size: many":                                  false,
		"max_batch_size: 0":                                     false,
		"max_batch_size: 1.5":                                   false,
		"enable_chunked_prefill: 2":                             false,
		"kv_cache_config: 4":                                    false,
		"kv_cache_config: {free_gpu_memory_fraction: 1.5}":      false,
		"scheduler_config: {waiting_queue_policy: random}":      false,
		"context_servers: {kv_cache_config: {max_token: 1}}":    false,
		"context_servers: {router: {type: random}}":             false,
		"hostname: a\nhost: a":                                  false,
		"disagg_cluster: {minimal_instances: {context_srv: 1}}": false,
		"refresh_interval: 1":                                   false,
	} {
		kind, findings := Check(yamlFile(text))
		if err := validate(kind, yamlFile(text)); (err == nil) != isValid || (findings.Count(Invalid) == 0) != isValid {
			t.Errorf("%q: want valid=%t, but the schema says %v, and the loader %v", text, isValid, err, findings)
		}
	}
}
