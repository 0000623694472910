package config

import (
	"reflect"
	"regexp"
	"strings"
	"testing"
)

func readRepoFile(tb testing.TB, path string) File {
	tb.Helper()
	file, err := ReadFile("../../" + path)
	if err != nil {
		tb.Fatal(err)
	}
	return file
}

func TestExamplesLoadWithNothingToSay(t *testing.T) {
	_, findings := LoadWorker(readRepoFile(t, "examples/worker.yaml"))
	wantFindings(t, findings, Invalid)
	_, findings = LoadDisagg(readRepoFile(t, "examples/disagg.yaml"))
	wantFindings(t, findings, Invalid)
}

func TestEveryKeyIsDocumented(t *testing.T) {
	page := string(readRepoFile(t, "docs/configuration.md").Data)
	for _, typ := range []reflect.Type{workerType, disaggType, serversType, reflect.TypeFor[Router](), reflect.TypeFor[KVCache](), reflect.TypeFor[Transceiver]()} {
		for _, f := range fieldsOf(typ) {
			if !regexp.MustCompile("[`.]" + f.name + "[`.]").MatchString(page) {
				t.Errorf("docs/configuration.md lacks the key %s", f.name)
			}
		}
	}
}

// FuzzLoad checks that any bytes give either findings that name their file on
// one line, or options that survive being written and read again.
func FuzzLoad(f *testing.F) {
	f.Add(readRepoFile(f, "examples/worker.yaml").Data)
	f.Add(readRepoFile(f, "examples/disagg.yaml").Data)
	for _, seed := range []string{
		"served_model_name: 'None'\nchat_template: \"a\\n\\t\\x7f {{ b }}\\n\"\nrevision: '<<'\ncores: 0-2\nthreads: 1\nserver_role: context",
		"context_servers: &a {urls: [a:1], hf_revision: 1}\ngeneration_servers: {<<: *a, num_instances: 1}",
		"urls: a:1\nfree_gpu_memory_fraction: 1e-9\nscheduler_config: {x: [1]}",
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		checkLoad(t, data, LoadWorker, func(*Worker) {})
		checkLoad(t, data, LoadDisagg, func(c *Disagg) {
			c.ContextServers.Worker, c.GenerationServers.Worker = DefaultWorker(), DefaultWorker()
		})
	})
}

func checkLoad[T Worker | Disagg](t *testing.T, data []byte, load func(File, ...Override) (T, Findings), dropUnwritten func(*T)) {
	options, findings := load(File{Name: "f.yaml", Data: data})
	for _, f := range findings {
		if text := f.String(); !strings.HasPrefix(text, "f.yaml") || strings.Contains(text, "\n") {
			t.Errorf("finding %q should name its file, on one line", text)
		}
	}
	if findings.Err() != nil {
		return
	}
	written, err := Marshal(options)
	if err != nil {
		t.Fatal(err)
	}
	again, findings := load(File{Name: "written.yaml", Data: written})
	if dropUnwritten(&options); len(findings) > 0 || !reflect.DeepEqual(again, options) {
		t.Errorf("%+v\nwas written as\n%s\nand read as\n%+v\nwith %v", options, written, again, findings)
	}
}
