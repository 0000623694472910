package config

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"regexp"
	"slices"
	"strconv"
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

var examples = []string{"examples/worker.yaml", "examples/disagg.yaml", "examples/conditional.yaml"}

func TestExamplesLoadWithNothingToSay(t *testing.T) {
	for _, path := range examples {
		_, findings := LoadDeployment(readRepoFile(t, path))
		wantFindings(t, findings, Invalid)
	}
}

// A leaf is a key that takes a single value.
type leaf struct {
	path string
	field
}

func leavesOf(t reflect.Type, prefix string) []leaf {
	var leaves []leaf
	for _, f := range fieldsOf(t) {
		if f.typ.Kind() == reflect.Pointer {
			f.typ = f.typ.Elem()
		}
		if f.typ.Kind() == reflect.Struct {
			leaves = append(leaves, leavesOf(f.typ, prefix+f.name+".")...)
		} else {
			leaves = append(leaves, leaf{prefix + f.name, f})
		}
	}
	return leaves
}

func TestEveryKeyIsDocumented(t *testing.T) {
	page := string(readRepoFile(t, "docs/configuration.md").Data)
	for _, f := range slices.Concat(leavesOf(workerType, ""), leavesOf(disaggType, "")) {
		if !regexp.MustCompile("[`.]" + f.name + "[`.]").MatchString(page) {
			t.Errorf("docs/configuration.md lacks the key %s", f.name)
		}
	}
}

// draw returns a value for a key as a clean file spells it, and as a person might.
func (l leaf) draw(r *rand.Rand) (clean, typed string) {
	pick := func(choices ...string) string { return choices[r.IntN(len(choices))] }
	switch kind := l.typ.Kind(); {
	case r.IntN(8) == 0 || secretVariables[l.name] != "" || kind == reflect.Slice || kind == reflect.Map:
		return "null", pick("None", "~", "")
	case kind == reflect.Bool && r.IntN(2) == 0:
		return "true", pick("True", "yes", "ON", `"true"`, "1")
	case kind == reflect.Bool:
		return "false", pick("False", "no", "off", "'false'", "0")
	case l.enum != nil:
		clean = pick(l.enum...)
		return clean, pick(strings.ToLower(clean), strings.ToUpper(clean), strconv.Quote(clean))
	case l.name == "otlp_traces_endpoint":
		return "a:1", pick("'a:1'", `"a:1"`)
	case l.name == "cluster_uri":
		return "etcd://a:1", pick("'etcd://a:1'", `"etcd://a:1"`)
	case kind == reflect.String:
		return "name", pick("'name'", `"name"`, "!!str name")
	case kind == reflect.Float64:
		return "0.5", pick(".5", `"0.5"`, "5e-1")
	}
	clean = strconv.Itoa(1 << r.IntN(8))
	return clean, pick(strconv.Quote(clean), clean+".0", "+"+clean)
}

// writeTree writes "a.b" keys as nested YAML. Equal prefixes must be adjacent.
func writeTree(paths, values []string, indent string) string {
	var text strings.Builder
	var open []string
	for i, path := range paths {
		names := strings.Split(path, ".")
		for depth, name := range names[:len(names)-1] {
			if depth >= len(open) || open[depth] != name {
				fmt.Fprintf(&text, "%s%s:\n", strings.Repeat(indent, depth), name)
				open = append(open[:depth], name)
			}
		}
		open = open[:len(names)-1]
		fmt.Fprintf(&text, "%s%s: %s\n", strings.Repeat(indent, len(open)), names[len(open)], values[i])
	}
	return text.String()
}

// Random keys give the same options however they are spelled, whether they come
// from a file or from --set, and after being written out. A slip in one key's
// name is found, on its line.
func TestRandomFiles(t *testing.T) {
	for seed := range uint64(100) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			r := rand.New(rand.NewPCG(seed, 0))
			checkRandomFile(t, r, leavesOf(workerType, ""), LoadWorker)
			checkRandomFile(t, r, slices.Concat(
				leavesOf(disaggType, ""), leavesOf(reflect.TypeFor[KVCache](), "kv_cache_config."),
			), LoadDisagg)
		})
	}
}

func checkRandomFile[T Worker | Disagg](t *testing.T, r *rand.Rand, leaves []leaf, load func(File, ...Override) (T, Findings)) {
	var paths, clean, typed []string
	var sets []Override
	for i, l := range leaves {
		if i == 0 || r.IntN(3) == 0 {
			a, b := l.draw(r)
			paths, clean, typed, sets = append(paths, l.path), append(clean, a), append(typed, b), append(sets, set(t, l.path+"="+b))
		}
	}
	text := writeTree(paths, clean, "  ")
	want, wantFound := load(yamlFile(text))
	messy := "\uFEFF" + strings.ReplaceAll(writeTree(paths, typed, "    "), "\n", " # note\r\n")
	for name, c := range map[string]struct {
		text      string
		overrides []Override
	}{"as typed": {messy, nil}, "by --set": {"", sets}} {
		if got, found := load(yamlFile(c.text), c.overrides...); !reflect.DeepEqual(got, want) || (found.Err() == nil) != (wantFound.Err() == nil) {
			t.Errorf("%s\n%s gives\n%+v, %v\nwant\n%+v, %v", messy, name, got, found, want, wantFound)
		}
	}
	checkLoad(t, []byte(text), load)

	lines := strings.SplitAfter(text, "\n")
	line := r.IntN(len(lines) - 1)
	name, _, _ := strings.Cut(strings.TrimSpace(lines[line]), ":")
	lines[line] = strings.Replace(lines[line], ":", "x:", 1)
	_, found := load(yamlFile(strings.Join(lines, "")))
	if !slices.ContainsFunc(found, func(f Finding) bool {
		return f.Verdict == Invalid && f.Line == line+1 && strings.HasSuffix(f.Text, "did you mean "+name+"?")
	}) {
		t.Errorf("the slip on line %d of\n%s\ngives %v", line+1, strings.Join(lines, ""), found)
	}
}

// FuzzLoad checks that any bytes give either findings that name their file on
// one line, or options that survive being written and read again.
func FuzzLoad(f *testing.F) {
	for _, path := range examples {
		f.Add(readRepoFile(f, path).Data)
	}
	for _, seed := range []string{
		"served_model_name: 'None'\nchat_template: \"a\\n\\t\\x7f {{ b }}\\n\"\nrevision: '<<'\ncores: 0-2\nthreads: 1\nserver_role: context",
		"context_servers: &a {urls: [a:1], hf_revision: 1}\ngeneration_servers: {<<: *a, num_instances: 1}",
		"urls: a:1\nfree_gpu_memory_fraction: 1e-9\nscheduler_config: {x: [1]}",
		"router: {type: kv_cache_aware, load_cap: .inf}\nnode_id: 0\ninternal_request_auth_key: k\nenv_overrides: {HF_HOME: , '<<': 1}",
		"server_type: etcd\ndisagg_cluster: {minimal_instances: {context_servers: 1}}",
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		checkLoad(t, data, LoadWorker)
		checkLoad(t, data, LoadDisagg)
		_, deployed := LoadDeployment(File{Name: "f.yaml", Data: data})
		_, checked := Check(File{Name: "f.yaml", Data: data})
		wantOneLineEach(t, slices.Concat(deployed, checked), "f.yaml")
	})
}

// FuzzSet checks that any argument of --set is refused or applied, by all three loaders.
func FuzzSet(f *testing.F) {
	for _, seed := range []string{"port=1", "context_servers.urls=[a:1]", "router={type: conversation}", "kv_cache_config.max_tokens.x=&a [*a]"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, argument string) {
		override, err := ParseSet(argument)
		if err != nil {
			return
		}
		_, worker := LoadWorker(yamlFile("port: 1"), override)
		_, router := LoadDisagg(yamlFile("urls: [a:1]"), override)
		_, deployed := LoadDeployment(yamlFile("urls: [a:1]"), override)
		wantOneLineEach(t, slices.Concat(worker, router, deployed), "")
	})
}

func wantOneLineEach(t *testing.T, findings Findings, source string) {
	t.Helper()
	for _, f := range findings {
		if text := f.String(); f.Source == "" || !strings.HasPrefix(text, source) || strings.Contains(text, "\n") {
			t.Errorf("finding %q should name its source, on one line", text)
		}
	}
}

func checkLoad[T Worker | Disagg](t *testing.T, data []byte, load func(File, ...Override) (T, Findings)) {
	options, findings := load(File{Name: "f.yaml", Data: data})
	if wantOneLineEach(t, findings, "f.yaml"); findings.Err() != nil {
		return
	}
	written, err := Marshal(options)
	if err != nil {
		t.Fatal(err)
	}
	again, findings := load(File{Name: "written.yaml", Data: written})
	if findings.Err() != nil || !reflect.DeepEqual(again, options) {
		t.Errorf("%+v\nwas written as\n%s\nand read as\n%+v\nwith %v", options, written, again, findings)
	}
}
