package config

import (
	"cmp"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"
)

func statusOf(verdict Verdict) string {
	return map[Verdict]string{NotBuilt: "Not built yet", NoEffect: "No effect", Differs: "Differs"}[verdict]
}

// The rows for keys and variables end the table, and are made from the code.
// The tests of cmd/baton hold the other rows to what the program does.
func TestCompatibilityTableIsCurrent(t *testing.T) {
	const path, firstRow = "docs/compatibility.md", "| Worker key |"
	page, _, _ := strings.Cut(string(readRepoFile(t, path).Data), firstRow)
	var rows table
	rows.addKeys("Worker key", "", workerType)
	for _, name := range slices.Sorted(maps.Keys(synonyms)) {
		rows.add("Worker key", "Supported", "Another name for `"+synonyms[name]+"`", name)
	}
	rows.addKeys("Router key", "", disaggType)
	rows.addKeys("Section key", "", serversType)
	rows.addKeys("Metadata key", "", metadataType)
	for _, name := range []string{genOnlyVariable, noRetryVariable, blockSizeVariable, transferTimesVariable} {
		rows.add("Variable", "Supported", "", name)
	}
	for _, backend := range []string{BackendNIXL, BackendUCX, BackendMPI} {
		rows.add("Variable", "Supported", "", transportVariable(backend))
	}
	rows.add("Variable", statusOf(NotBuilt), "Use another transport", transportVariable("MOONCAKE"))
	rows.addForeign("Variable", "", union(foreignWorkerVariables, foreignRouterVariables))
	wantCurrent(t, path, []byte(page+rows.String()))
}

// A table has one row for all the names of which the same is said.
type table []row

type row struct {
	kind, status, note string
	names              []string
}

func (t *table) add(kind, status, note, name string) {
	i := slices.IndexFunc(*t, func(r row) bool { return r.kind == kind && r.status == status && r.note == note })
	if i < 0 {
		i, *t = len(*t), append(*t, row{kind: kind, status: status, note: note})
	}
	(*t)[i].names = append((*t)[i].names, "`"+name+"`")
}

func (t *table) addKeys(kind, prefix string, typ reflect.Type) {
	var nested []field
	for _, f := range fieldsOf(typ) {
		if f.typ.Kind() == reflect.Pointer {
			f.typ = f.typ.Elem()
		}
		if f.typ.Kind() == reflect.Struct && f.typ != serversType {
			nested = append(nested, f)
		} else {
			t.addField(kind, prefix+f.name, f, differences[typ][f.name])
		}
	}
	t.addForeign(kind, prefix, foreignKeysOf[typ])
	for _, f := range nested {
		t.addKeys(kind, prefix+f.name+".", f.typ)
	}
}

func (t *table) addField(kind, path string, f field, diff difference) {
	if diff.text == "" || diff.only != "" {
		note := ""
		if f.enum != nil {
			note = "`" + strings.Join(f.enum, "`, `") + "`"
		}
		t.add(kind, "Supported", note, path)
	}
	if diff.text != "" {
		t.add(kind, statusOf(Differs), diff.text, strings.TrimSuffix(path+": "+diff.only, ": "))
	}
	for _, value := range f.unbuilt {
		t.add(kind, statusOf(NotBuilt), "Use "+oneOf(f.enum), path+": "+value)
	}
	for _, value := range f.inert {
		t.add(kind, statusOf(NoEffect), "Baton uses "+f.enum[0], path+": "+value)
	}
}

func (t *table) addForeign(kind, prefix string, keys foreignKeys) {
	for _, name := range slices.Sorted(maps.Keys(keys)) {
		key := keys[name]
		note := key.about
		if key.neutral != nil {
			note += "; " + oneOf(key.neutral) + " is accepted"
		}
		t.add(kind, statusOf(key.verdict), note, prefix+name)
	}
}

func (t table) String() string {
	order := func(r row) int {
		return slices.Index([]string{"Supported", "Differs", "No effect", "Not built yet"}, r.status)
	}
	first := func(r row) int { return slices.IndexFunc(t, func(other row) bool { return other.kind == r.kind }) }
	var text strings.Builder
	for _, r := range slices.SortedStableFunc(slices.Values(t), func(a, b row) int { return cmp.Or(first(a)-first(b), order(a)-order(b)) }) {
		if r.note != "" && !strings.HasPrefix(r.note, "gRPC") && !strings.Contains(strings.Fields(r.note)[0], "_") {
			r.note = strings.ToUpper(r.note[:1]) + r.note[1:]
		}
		fmt.Fprintf(&text, "| %s | %s | %s | %s |\n", r.kind, strings.Join(r.names, ", "), r.status, r.note)
	}
	return text.String()
}
