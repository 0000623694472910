package grammar

import (
	"encoding/json/jsontext"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
)

func quoteJSON(text string) string {
	quoted, _ := jsontext.AppendQuote(nil, text) // it replaces what is not UTF-8
	return string(quoted)
}

// expectValidOutputs draws outputs at random, and returns how many finished.
func expectValidOutputs(tb testing.TB, name string, r reader, v validator, random *rand.Rand, tries int) (finished int) {
	tb.Helper()
	for range tries {
		if ids, done := r.wander(tb, random, 400); done {
			finished++
			if err := v.check(textOf(ids)); err != nil {
				tb.Errorf("%s: the output %q is invalid: %v", name, textOf(ids), err)
			}
		}
	}
	return finished
}

const (
	draft4 = `"$schema":"http://json-schema.org/draft-04/schema#",`
	draft7 = `"$schema":"http://json-schema.org/draft-07/schema#",`
)

// schemaCases give instances, each on a line or apart by a space. The validator says which are valid.
var schemaCases = [][2]string{
	{`true`, `1 -0.5e+10 "a" null [[],{}] {"a":{"b":[true,false]}} 01 1. [1,] {"a"} "\x" tru`},
	{`{"type":["integer","null"]}`, `0 -7 null 1.5 "1" true`},
	{`{"type":"string","minLength":2,"maxLength":3}`, `"" "a" "ab" "é😀\n" "\ud83d\ude00" "\u00e9\u003c" "abcd"`},
	{`{"type":"string","pattern":"^a+\"[\\\\/]$"}`, `"a\"\\" "aa\"/" "\"/" "a\"/x"`},
	{`{"type":"string","pattern":"b|^c|d$"}`, `"abc" "ca" "ac" "ad" "da" ""`},
	{`{"type":"string","pattern":"^(abc)+$","minLength":4,"maxLength":8}`, `"abc" "abcabc" "abcabcabc"`},
	{`{"enum":["a","a\"b",1.5,1e2,null,[1,"x"],{"k":true}]}`, `"a" "a\"b" "b" 1.5 100 1 null true [1,"x"] [1] {"k":true} {"k":true,"l":1} {}`},
	{`{"type":"string","enum":["ab","abc",3],"maxLength":2}`, `"ab" "abc" 3`},
	{`{"not":{"enum":[1,"a",[],{"a":1}]}}`, `1 1.0 1.01 10 "a" "b" [] [1] {"a":1} {"a":2} {"a":1,"b":1} {} null`},
	{`{"type":"number","minimum":-1.25,"exclusiveMaximum":10.5}`, `-1.25 -1.251 -1.2 -2 -0.5 0 9 10 10.49 10.5 10.50 10.51 11 100`},
	{`{` + draft4 + `"type":"integer","minimum":0,"exclusiveMinimum":true,"maximum":1e3}`, `0 1 999 1000 1001 -1`},
	{`{"type":"number","multipleOf":0.25,"maximum":-0.001}`, `-0.25 -0.5 -0.750 -3 -0.3 -0.251 0 0.25`},
	{`{"type":"number","not":{"type":"integer"}}`, `1 1.0 1.5`},
	{`{"type":"array","items":{"type":"integer"},"minItems":2,"maxItems":3}`, `[] [1] [1,2] [1,2,3] [1,2,3,4] [1,"a"]`},
	{`{"type":"array","prefixItems":[{"const":1},{"type":"string"}],"items":false}`, `[] [1] [1,"a"] [1,"a",2] ["a"]`},
	{`{` + draft7 + `"type":"array","items":[{"const":1}],"additionalItems":{"type":"null"}}`, `[1,null,null] [1,1]`},
	{`{"type":"array","contains":{"const":7},"maxItems":3}`, `[] [7] [1,2,7] [1,2,3] [7,1,2,3]`},
	{`{"type":"array","uniqueItems":true,"maxItems":1}`, `[] [1] [1,1]`},
	{`{"type":"array","uniqueItems":true,"items":{"enum":["a","ab","a",1,1.0,"1",null]},"minItems":2}`,
		`["a"] ["ab","a"] ["a","a"] ["a","\u0061"] [1,"1"] [1,1.0] [null,1,"1","a","ab"] [null,"a",null] ["a","b"]`},
	{`{"type":"array","uniqueItems":true,"items":{"anyOf":[{"type":"boolean"},{"const":"x"},{"enum":["x","yy"],"maxLength":1}]},"contains":{"const":false}}`,
		`[] [true] [false] ["x",true,false] [false,false] ["x",false,"x"] [false,"yy"]`},
	{`{"type":"array","uniqueItems":true,"prefixItems":[{"enum":[1,2]},{"enum":[2,3]},true],"maxItems":2}`, `[1] [1,2] [2,2] [2,3] [3] [1,2,3]`},
	{`{"type":"array","uniqueItems":true,"items":{"enum":[0,1,2,3,4,5,6,7,8,9]}}`, `[9,8,7,6,5,4,3,2,1,0] [0,1,2,3,4,5,6,7,8,0]`},
	{`{"type":"array","uniqueItems":true,"items":{"enum":[0,-0,0.0,100,1e2,0.5,5e-1]}}`, `[0,100,0.5] [0,0] [0,-0] [100,100] [100,1e2] [0.5,0.5]`},
	{`{"type":"array","uniqueItems":false,"items":{"const":1}}`, `[1,1]`},
	{`{"type":["array","null"],"uniqueItems":true,"items":{"type":"boolean"},"minItems":3}`, `null [true,false] [true,false,true]`},
	{`{"type":"object","properties":{"b":{"type":"integer"},"a":{"type":"null"}},"required":["a","z"]}`,
		`{"b":1,"a":null,"z":0} {"a":null,"z":0,"bb":[]} {"a":null} {"a":null,"z":0,"b":"x"} {"a":null,"z":0,"\u0062":"x"}`},
	{`{"type":"object","properties":{"x1":{"minimum":5}},"patternProperties":{"^x":{"type":"integer"},"y$":{"maximum":3}},"additionalProperties":false}`,
		`{} {"x1":5,"xy":3,"y":"s"} {"x1":5.5} {"x1":4} {"xy":4} {"z":1}`},
	{`{"type":"object","propertyNames":{"maxLength":2,"pattern":"^a"},"minProperties":1,"maxProperties":2}`, `{} {"a":1} {"a":1,"ab":2} {"abc":1} {"b":1} {"a":1,"ab":2,"ac":3}`},
	{`{"properties":{"a":true,"b":true,"c":true},"additionalProperties":false,"minProperties":2}`, `{"a":1} {"a":1,"c":1} {"a":1,"b":1,"c":1}`},
	{`{"properties":{"a":{},"b":{},"c":{}},"dependentRequired":{"a":["c"]},"dependentSchemas":{"b":{"properties":{"c":{"type":"null"}}}}}`,
		`{} {"a":1} {"a":1,"c":1} {"b":1,"c":1} {"b":1,"c":null} 3`},
	{`{"$ref":"#/$defs/a~1b","$defs":{"a/b":{"type":"object","properties":{"kids":{"type":"array","items":{"$ref":"#"}}},"additionalProperties":false}}}`,
		`{} {"kids":[{"kids":[{},{}]}]} {"kids":[{"kids":[1]}]}`},
	{`{"$id":"https://example.com/root","items":{"$ref":"part#/$defs/n"},"maxItems":2,"$defs":{"p":{"$id":"part","$defs":{"n":{"$ref":"#/$defs/m"},"m":{"type":"null"}}}}}`, `[null] [1]`},
	{`{"$ref":"#x","minimum":3,"$defs":{"a":{"$anchor":"x","type":"integer"}}}`, `3 2 "a"`},
	{`{` + draft7 + `"items":{"$ref":"#/definitions/a","minimum":3},"definitions":{"a":{"type":"integer"}}}`, `[2] ["a"]`},
	{`{"allOf":[{"properties":{"a":{"minimum":1}}},{"properties":{"a":{"maximum":2},"b":{}},"required":["b"]}]}`, `{"a":1,"b":0} {"a":3,"b":0} {"a":1}`},
	{`{"oneOf":[{"type":"integer"},{"minimum":2}]}`, `1 2 2.0 2.5 1.5 "a"`},
	{`{"type":"object","properties":{"r":{},"w":{},"h":{}},"oneOf":[{"required":["r"]},{"required":["w","h"]}]}`, `{"r":1} {"w":1,"h":1} {"r":1,"w":1} {"r":1,"w":1,"h":1} {}`},
	{`{"oneOf":[{"properties":{"a":{}},"additionalProperties":false},{"properties":{"b":{}},"additionalProperties":false}]}`, `{} {"a":1} {"b":1} {"a":1,"b":1} 1`},
	{`{"oneOf":[{"items":{"type":"string"}},{"items":{"type":"number"}}]}`, `[] ["a"] [1,2] [1,"a"]`},
	{`{"properties":{"k":{},"v":{}},"if":{"properties":{"k":{"const":1}},"required":["k"]},"then":{"required":["v"]},"else":{"properties":{"v":false}}}`, `{"k":1,"v":0} {"k":1} {"k":2} {"k":2,"v":0} {}`},
	{`{"anyOf":[{"type":"array","items":{"$ref":"#"},"maxItems":1},{"type":"array","items":{"$ref":"#"},"minItems":3},{"const":0}]}`, `[[[[[[[[[[0]]]]]]]]]] [[0,0,0]] [[0,0]]`},
	{`{"type":"string","format":"date"}`, `"2024-02-29" "2023-02-29" "1900-02-29" "2000-02-29" "2023-04-31" "2023-12-31"`},
	{`{"type":"string","format":"date-time"}`, `"2023-01-02T03:04:05.678Z" "2023-01-02T23:59:59+01:30" "2023-01-02T24:00:00Z" "2023-01-02T03:04:05"`},
	{`{"type":"string","format":"time"}`, `"03:04:05Z" "3:04:05Z"`},
	{`{"type":"string","format":"duration"}`, `"P1Y2M3DT4H5M6S" "P2W" "PT" "P1H"`},
	{`{"type":"string","format":"uuid"}`, `"123e4567-e89b-12d3-a456-426614174000" "123e4567"`},
	{`{"type":"string","format":"ipv4"}`, `"192.0.2.255" "192.0.2.256" "192.0.02.1"`},
	{`{"type":"string","format":"ipv6"}`, `"::" "2001:db8::1" "1:2:3:4:5:6:7:8" "::ffff:192.0.2.1" "1::2::3" "1:2:3:4:5:6:7"`},
	{`{"type":"string","format":"email"}`, `"a.b+c@example.com" "a..b@example.com" "a"`},
	{`{"type":"string","format":"hostname"}`, `"a-b.example" "-a"`},
	{`{"type":"string","format":"uri"}`, `"https://u@example.com:80/a%20b?c=d#e" "urn:a:b" "/a"`},
	{`{"type":"string","format":"uri-reference"}`, `"../a?b" "#x" "\\a"`},
	{`{"type":"string","format":"json-pointer"}`, `"" "/a~0/b" "a" "/~"`},
}

func TestSchemasAgreeWithAValidator(t *testing.T) {
	for _, c := range schemaCases {
		r, v := newReader(compile(t, jsonOf(c[0]))), mustValidator(t, c[0])
		for instance := range strings.FieldsSeq(c[1]) {
			if err := v.check(instance); r.admits(instance) != (err == nil) {
				t.Errorf("%s: admits %s is %v, but the validator says %v", c[0], instance, err != nil, err)
			}
		}
		if expectValidOutputs(t, c[0], r, v, rand.New(rand.NewPCG(1, 2)), 12) == 0 {
			t.Errorf("%s: no output finished", c[0])
		}
	}
}

func TestJSONHasOneOrderAndBoundedSpace(t *testing.T) {
	indented := func(spaces int) string { return "{\n" + strings.Repeat(" ", spaces) + "\"z\": [\n\t1,\n\t2\n]\n}" }
	language{
		jsonOf(`{"required":["z"],"properties":{"z":{},"a":{}}}`),
		texts(`{"z":1,"a":2}`, `{ "z": 1, "a": [ ] }`, indented(0), indented(40)),
		texts(`{"a":2,"z":1}`, ` {"z":1}`, "{\"z\":1}\n", `{  "z":1}`, "{\n\n\"z\":1}", indented(41), `"\ud83d"`, "\"\xed\xa0\x80\"", "\"\xc3\"", "\"\n\""),
	}.check(t)
	language{jsonOf(`{"allOf":[{"properties":{"b":{}}}],"properties":{"a":{}}}`), texts(`{"b":1,"a":1}`), texts(`{"a":1,"b":1}`)}.check(t)
	language{jsonOf(`{"type":"integer","format":"int32"}`), texts("2147483647", "-2147483648"), texts("2147483648", "-0")}.check(t)
}

// These are as pydantic and zod write them.
func TestGeneratedSchemasAreEnforced(t *testing.T) {
	for schema, instances := range map[string][2]string{
		`"pattern":"^(?!^[-+.]*$)[+-]?0*\\d*\\.?\\d*$"`: {`"-1.50" ".5"`, `"" "-." "1e3"`},
		`"format":"email","pattern":"^(?!\\.)(?!.*\\.\\.)([A-Za-z0-9_'+\\-\\.]*)[A-Za-z0-9_+-]@([A-Za-z0-9][A-Za-z0-9\\-]*\\.)+[A-Za-z]{2,}$"`: {
			`"a.b@example.com"`, `".a@example.com" "a!@example.com" "a@example.c"`},
		`"format":"uuid4"`:         {`"123e4567-e89b-42d3-a456-426614174000"`, `"123e4567-e89b-12d3-a456-426614174000" "123e4567-e89b-42d3-c456-426614174000"`},
		`"format":"path"`:          {`"../a"`, `"" "\u0000"`},
		`"format":"base64"`:        {`"YQ=="`, `"YQ"`},
		`"format":"ipvanyaddress"`: {`"192.0.2.1" "::1"`, `"a"`},
	} {
		language{jsonOf(`{"type":"string",` + schema + `}`), texts(strings.Fields(instances[0])...), texts(strings.Fields(instances[1])...)}.check(t)
	}
}

func TestKeywordsThatCannotBeEnforcedAreNamed(t *testing.T) {
	for _, c := range [][3]string{
		{`{"properties":{"a":{"uniqueItems":true}}}`, "schema.properties.a.uniqueItems", "cannot be enforced"},
		{`{"uniqueItems":true,"items":{"enum":[0,1,2,3,4,5,6,7,8,9,10]}}`, "schema.uniqueItems", "at most 10"},
		{`{"uniqueItems":true,"items":{"enum":[[1],[2]]}}`, "schema.uniqueItems", "short enum"},
		{`{"uniqueItems":true,"prefixItems":[{"const":1}]}`, "schema.uniqueItems", "short enum"},
		{`{"not":{"uniqueItems":true},"items":{"enum":[1,2]}}`, "schema.not.uniqueItems", "must not have it"},
		{`{"uniqueItems":1}`, "schema.uniqueItems", "true or false"},
		{`{"unevaluatedProperties":false}`, "schema.unevaluatedProperties", "use additionalProperties"},
		{`{"anyOf":[{"type":"null"},{"contains":{},"maxContains":2}]}`, "schema.anyOf[1].maxContains", "cannot be enforced"},
		{`{"$dynamicRef":"#a"}`, "schema.$dynamicRef", "cannot be enforced"},
		{`{"format":"colour"}`, "schema.format", "date-time"},
		{`{"not":{"format":"email"}}`, "schema.not.format", "must not have it"},
		{`{"minProperties":2}`, "schema.minProperties", "could repeat"},
		{`{"multipleOf":1.00001}`, "schema.multipleOf", "10000"},
		{`{"multipleOf":0}`, "schema.multipleOf", "above 0"},
		{`{"pattern":"(?!a)"}`, "schema.pattern", "look-around"},
		{`{"patternProperties":{"(":{}}}`, "schema.patternProperties.(", "missing closing )"},
		{`{"$ref":"https://example.com/a.json"}`, "schema.$ref", "not in this schema"},
		{`{"$ref":"#/$defs/a"}`, "schema.$ref", "not in this schema"},
		{`{"$ref":"#"}`, "schema", "refers to itself"},
		{`{"type":"text"}`, "schema.type", `is "text", but must be object`},
		{`{"minLength":-1}`, "schema.minLength", "0 or more"},
		{`{"minimum":"1"}`, "schema.minimum", "a number"},
		{`{"maximum":1e999}`, "schema.maximum", "400 digits"},
		{`{"required":true}`, "schema.required", "a list of names"},
		{`{"items":3}`, "schema.items", "must be a schema"},
		{`{"anyOf":[]}`, "schema.anyOf", "one or more"},
		{`{"a":1,"a":2}`, "schema", "duplicate"},
		{strings.Repeat(`{"not":`, 200) + "{}" + strings.Repeat("}", 200), "schema", "nested more than 128"},
		{`{"type":"integer","minimum":0.1,"maximum":0.9}`, "whole", "admits no output"},
		{`{"type":"object","properties":{"a":{"$ref":"#"}},"required":["a"]}`, "whole", "admits no output"},
	} {
		expectRefusal(t, jsonOf(c[0]), c[1], c[2])
	}
}

// randomSchema mixes keywords over a few names and values, so that they often bear on each other.
func randomSchema(random *rand.Rand, depth int) string {
	pick := func(options ...string) string { return options[random.IntN(len(options))] }
	members := map[string]bool{}
	var parts []string
	for range 1 + random.IntN(3) {
		part := pick(`"type":"integer"`, `"type":["string","array"]`, `"type":"object"`, `"minimum":1`, `"exclusiveMaximum":2.5`, `"multipleOf":2`,
			`"minLength":2`, `"maxLength":1`, `"pattern":"^a"`, `"enum":[1,"ab",[1],{"a":1},null]`, `"minItems":1`, `"maxItems":1`,
			`"required":["a"]`, `"required":["b"]`, `"maxProperties":1`, `"additionalProperties":false`)
		if depth > 0 && random.IntN(3) > 0 {
			part = pick(`"not":@`, `"anyOf":[@,@]`, `"oneOf":[@,@]`, `"allOf":[@,@]`, `"if":@,"then":@`, `"items":@`, `"prefixItems":[@]`, `"contains":@`,
				`"properties":{"a":@}`, `"properties":{"a":@,"b":@}`, `"additionalProperties":@`, `"patternProperties":{"^b":@}`, `"propertyNames":@`)
		}
		if name, _, _ := strings.Cut(part, ":"); !members[name] {
			for members[name] = true; strings.Contains(part, "@"); {
				part = strings.Replace(part, "@", randomSchema(random, depth-1), 1)
			}
			parts = append(parts, part)
		}
	}
	return "{" + strings.Join(parts, ",") + "}"
}

// An object with two members may be in either order.
var probes = [][]string{
	{"0"}, {"1"}, {"2"}, {"2.5"}, {"-4"}, {`""`}, {`"a"`}, {`"ab"`}, {`"ba"`}, {"null"}, {"true"}, {"[]"}, {"[1]"}, {`["a",2]`}, {"[[],{}]"}, {"{}"},
	{`{"a":1}`}, {`{"b":"ab"}`}, {`{"c":[1]}`}, {`{"a":{"a":2}}`}, {`{"a":2,"b":null}`, `{"b":null,"a":2}`}, {`{"a":"a","bb":1}`, `{"bb":1,"a":"a"}`},
}

func checkRandomSchema(t *testing.T, seed uint64) (compiled bool) {
	random := rand.New(rand.NewPCG(seed, 0))
	schema := randomSchema(random, 2)
	v, name := mustValidator(t, schema), fmt.Sprint("seed ", seed, ": ", schema)
	g, err := small().build("whole", jsonOf(schema))
	if err != nil && strings.Contains(err.Error(), "too large") {
		return false
	}
	for _, orders := range probes {
		admitted := g != nil && (newReader(g).admits(orders[0]) || newReader(g).admits(orders[len(orders)-1]))
		if fault := v.check(orders[0]); admitted != (fault == nil) && (err == nil || strings.Contains(err.Error(), "admits no output")) {
			t.Errorf("%s: admits %s is %v (%v), but the validator says %v", name, orders[0], admitted, err, fault)
		}
	}
	if err == nil {
		expectValidOutputs(t, name, newReader(g), v, random, 4)
	}
	return err == nil
}

func TestRandomSchemasAgreeWithAValidator(t *testing.T) {
	seeds, compiled := 150, 0
	if testing.Short() {
		seeds = 20
	}
	for seed := range seeds {
		if checkRandomSchema(t, uint64(seed)) {
			compiled++
		}
	}
	if compiled < seeds*3/4 {
		t.Errorf("only %d of %d schemas compile", compiled, seeds)
	}
}

func FuzzRandomSchema(f *testing.F) {
	f.Add(uint64(1000))
	f.Fuzz(func(t *testing.T, seed uint64) { checkRandomSchema(t, seed) })
}
