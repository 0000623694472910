package config

import (
	"bytes"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"testing"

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
