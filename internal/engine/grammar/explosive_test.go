package grammar

import (
	"strconv"
	"strings"
	"testing"
)

// numbered joins count copies of format, in which @ is the copy's number and NEXT the next.
func numbered(count int, format, between string) string {
	parts := make([]string, count)
	for i := range parts {
		parts[i] = strings.ReplaceAll(strings.ReplaceAll(format, "@", strconv.Itoa(i)), "NEXT", strconv.Itoa(i+1))
	}
	return strings.Join(parts, between)
}

// explosive has descriptions that are short for what they would take.
func explosive() map[string]*Expr {
	return map[string]*Expr{
		"states":       regexOf(`[ab]*a[ab]{40}`),
		"classes":      regexOf(`\pL*\p{Lu}[\pL\pN]{30}`),
		"counts":       regexOf(strings.Repeat(`(a?){1000}`, 500)),
		"folding":      regexOf(`(?i)` + strings.Repeat(`[B-\x{1e000}]`, 3000)),
		"intersection": jsonOf(`{"allOf":[` + numbered(26, `{"pattern":"a@b"}`, ",") + `]}`),
		"lengths":      jsonOf(`{"type":"string","pattern":"^(abc)*$","minLength":2000000000}`),
		"alternatives": jsonOf(`{"allOf":[` + numbered(40, `{"anyOf":[{"required":["a@"]},{"required":["b@"]}]}`, ",") + `]}`),
		"oneOf":        jsonOf(`{"oneOf":[` + numbered(40, `{"required":["a@","b@"]}`, ",") + `]}`),
		"references":   jsonOf(`{"$ref":"#/d0",` + numbered(60, `"d@":{"allOf":[{"$ref":"#/dNEXT"},{"$ref":"#/dNEXT"}]}`, ",") + `,"d60":{}}`),
		"regions":      jsonOf(`{"patternProperties":{` + numbered(30, `"a@b":{}`, ",") + `}}`),
		"members":      jsonOf(`{"maxProperties":2000000000}`),
		"items":        jsonOf(`{"contains":{},"maxItems":2000000000}`),
		"properties":   jsonOf(`{"properties":{` + numbered(50_000, `"p@":{}`, ",") + `}}`),
		"values":       jsonOf(`{"enum":[` + strings.Repeat("1,", 2<<20) + `1]}`),
		"recursion":    ebnfOf(`root ::= r0 ` + numbered(30, `r@ ::= "a" | `+numbered(30, `r@ "b"`, "|"), " ")),
		"triggers":     tagOf(`{"type":"dispatch","rules":[` + numbered(2000, `["<@>",{"type":"any_text"}]`, ",") + `]}`),
	}
}

// BenchmarkRefusals times the refusal of each, which is to take well under a second.
func BenchmarkRefusals(b *testing.B) {
	for name, e := range explosive() {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				expectTooMuch(b, e)
			}
		})
	}
}

func expectTooMuch(tb testing.TB, e *Expr) {
	tb.Helper()
	if _, err := small().Compile(tb.Context(), "whole", e); err == nil || !strings.Contains(err.Error(), " too ") {
		tb.Errorf("%.80s: got %v", e.text, err)
	}
}

func TestWhatWouldExplodeIsRefused(t *testing.T) {
	if testing.Short() {
		t.Skip("spends whole budgets")
	}
	all := explosive()
	for _, name := range []string{"states", "oneOf", "recursion"} {
		expectTooMuch(t, all[name])
	}
}

func TestLargeSchemasThatAreTameCompile(t *testing.T) {
	if testing.Short() {
		t.Skip("spends much of a budget")
	}
	language{jsonOf(`{"enum":[` + numbered(5000, `"value @"`, ",") + `]}`), texts(`"value 4999"`), texts(`"value 5000"`)}.check(t)
	language{jsonOf(`{"properties":{` + numbered(1000, `"p@":{"type":"string","maxLength":100000}`, ",") + `}}`), texts(`{"p7":"","p999":""}`), texts(`{"p9":1}`)}.check(t)
	language{jsonOf(`{"properties":{` + numbered(1000, `"p@":{"type":"integer","format":"int64"}`, ",") + `}}`), texts(`{"p7":1}`), texts(`{"p9":0.5}`)}.check(t)
	variants := numbered(60, `{"type":"object","properties":{"kind":{"const":"k@"},"v@":{"type":"integer"}},"required":["kind"]}`, ",")
	language{jsonOf(`{"oneOf":[` + variants + `]}`), texts(`{"kind":"k59","v59":1}`), texts(`{"kind":"k59","v59":""}`)}.check(t)
}

func TestAGrammarThatGrowsTooAmbiguousFailsOnlyItsOwnOutput(t *testing.T) {
	if testing.Short() {
		t.Skip("spends a token's budget")
	}
	g := compile(t, ebnfOf(`root ::= "b" | (("a" | "aa" | "aaa"){0,900} "a"){0,900}`))
	failing := newReader(g)
	for _, length := range []int{2000, 2001} {
		if err := failing.Prepare(spell(strings.Repeat("a", length))); err == nil || !strings.Contains(err.Error(), "too ambiguous") {
			t.Errorf("got %v", err)
		}
	}
	if !failing.admits("aaaa") {
		t.Error("an output that was taken back, as a draft is, still fails the matcher")
	}
	if r := newReader(g); !r.admits("aaaa") || !r.admits("b") || r.admits("ab") {
		t.Error("the grammar is spoiled for others")
	}
}
