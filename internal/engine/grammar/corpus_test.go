//go:build integration

package grammar

import (
	"math/rand/v2"
	"os"
	"slices"
	"testing"

	"github.com/tidwall/gjson"
)

// corpusFile has a sample of JSONSchemaBench: real schemas, each with valid and invalid instances.
const corpusFile = "../../../../shared/schemas/jsonschemabench-300.jsonl"

func readCorpus(tb testing.TB) (cases []gjson.Result) {
	tb.Helper()
	data, err := os.ReadFile(corpusFile)
	if err != nil {
		tb.Fatal(err)
	}
	gjson.ForEachLine(string(data), func(line gjson.Result) bool {
		cases = append(cases, line)
		return true
	})
	return cases
}

func TestRealSchemasAdmitTheirValidInstancesAndNoOthers(t *testing.T) {
	cases := readCorpus(t)
	compiled, instances, drawn := 0, map[bool]int{}, 0
	for _, one := range cases {
		name, schema := one.Get("name").Str, one.Get("schema").Raw
		g, err := small().Compile(t.Context(), "schema", jsonOf(schema))
		if err != nil {
			t.Logf("%s is refused: %.150v", name, err)
			continue
		}
		compiled++
		r := newReader(g)
		for _, test := range one.Get("tests").Array() {
			valid := test.Get("valid").Bool()
			if instances[valid]++; r.admitsInSomeOrder(test.Get("data")) != valid {
				t.Errorf("%s: admits is %v for %.300s", name, !valid, test.Get("data").Raw)
			}
		}
		if v, err := newValidator(schema); err == nil { // it refuses a few for their regular expressions or ids
			drawn += expectValidOutputs(t, name, r, v, rand.New(rand.NewPCG(1, 2)), 3)
		}
	}
	t.Logf("%d of %d compile, with %d valid and %d invalid instances; %d random outputs are valid", compiled, len(cases), instances[true], instances[false], drawn)
	if len(cases) != 300 || compiled < 270 {
		t.Errorf("%d of %d schemas compile, want at least 270 of 300", compiled, len(cases))
	}
}

func (r reader) admitsInSomeOrder(value gjson.Result) bool {
	past, ok := r.write(nil, value)
	return ok && r.allows(past, endToken)
}

func (r reader) writeText(past []int32, text string) ([]int32, bool) {
	return r.extend(past, spell(text))
}

// write adds a value to past, with its members in their own order or else in the one that the grammar wants.
func (r reader) write(past []int32, value gjson.Result) ([]int32, bool) {
	if !value.IsArray() && !value.IsObject() {
		return r.writeText(past, canonical(value))
	}
	if after, ok := r.writeItems(past, value, false); ok || value.IsArray() {
		return after, ok
	}
	return r.writeItems(past, value, true)
}

func (r reader) writeItems(past []int32, value gjson.Result, reorder bool) (_ []int32, ok bool) {
	if past, ok = r.writeText(past, value.Raw[:1]); !ok {
		return nil, false
	}
	var members [][2]gjson.Result
	for key, item := range value.ForEach {
		members = append(members, [2]gjson.Result{key, item})
	}
	for separator := ""; len(members) > 0 && ok; separator = "," {
		next, before := 0, separator
		if reorder {
			next = r.earliest(past, separator, members)
		}
		if value.IsObject() {
			before += canonical(members[next][0]) + ":"
		}
		if past, ok = r.writeText(past, before); ok {
			past, ok = r.write(past, members[next][1])
		}
		members = slices.Delete(members, next, next+1)
	}
	if !ok {
		return nil, false
	}
	return r.writeText(past, value.Raw[len(value.Raw)-1:])
}

// earliest is the member that may come now, and that rules out the fewest of the others which may.
func (r reader) earliest(past []int32, separator string, members [][2]gjson.Result) (best int) {
	key := func(i int) string { return canonical(members[i][0]) + ":" }
	var open []int
	for i := range members {
		if _, ok := r.writeText(past, separator+key(i)); ok {
			open = append(open, i)
		}
	}
	if len(open) == 1 {
		return open[0]
	}
	most := -1
	for _, i := range open {
		after, _ := r.writeText(past, separator+key(i))
		after, ok := r.write(after, members[i][1])
		kept := 0
		for _, other := range open {
			if ok && other != i {
				if _, still := r.writeText(after, ","+key(other)); still {
					kept++
				}
			}
		}
		if ok && kept > most {
			best, most = i, kept
		}
		if most == len(open)-1 {
			break
		}
	}
	return best
}

// canonical escapes only what must be.
func canonical(value gjson.Result) string {
	if value.Type != gjson.String {
		return value.Raw
	}
	return quoteJSON(value.Str)
}

func TestEveryExplosiveDescriptionIsRefused(t *testing.T) {
	for _, e := range explosive() {
		expectTooMuch(t, e)
	}
}
