package worker

import (
	"encoding/json/jsontext"
	"regexp"
	"testing"
)

func formatted(format string) fields {
	return fields{"response_format": jsontext.Value(format), "max_tokens": 60, "seed": 3}
}

func TestEveryResponseFormatIsEnforced(t *testing.T) {
	const schema = `{"properties":{"z":{"enum":["é😀"]},"a":{"type":"boolean"}},"required":["a","z"],"additionalProperties":false,"type":"object"}`
	const object = `\{\s*"z": ?"é😀",\s*"a": ?(true|false)\s*\}`
	w := startLlama(t)
	for format, pattern := range map[string]string{
		`{"type":"json","schema":` + schema + `,"regex":null}`:                                                                     object,
		`{"type":"json_schema","json_schema":{"name":"n","strict":true,"schema":` + schema + `}}`:                                  object,
		`{"type":"json_schema","json_schema":` + schema + `}`:                                                                      object,
		`{"type":"regex","regex":"\\d{3}-[a-c]"}`:                                                                                  `\d{3}-[a-c]`,
		`{"type":"ebnf","ebnf":"root ::= \"(\" [a-z]{2} \")\""}`:                                                                   `\([a-z]{2}\)`,
		`{"type":"structural_tag","format":{"type":"tag","begin":"<a>","content":{"type":"any_text","max_chars":3},"end":"</a>"}}`: `<a>(?s:.{0,3})</a>`,
	} {
		for _, request := range []fields{chatting("Hello"), {"prompt": "Hello"}} {
			for _, got := range w.askAll(request.with(formatted(format)).with(fields{"n": 2, "max_tokens": 200})) {
				if !regexp.MustCompile(`^`+pattern+`$`).MatchString(got.Text) || got.Finish != "stop" {
					t.Errorf("%s gives %+v", format, got)
				}
			}
		}
	}
	cut := w.ask(chatting("Hello").with(formatted(`{"type":"json_object"}`)).with(fields{"max_tokens": 1}))
	if cut.Text[0] != '{' || cut.Finish != "length" {
		t.Errorf("an object that is cut is %+v", cut)
	}
}

func TestAResponseFormatThatCannotBeEnforcedIsRefused(t *testing.T) {
	w := startLlama(t)
	for _, c := range [][3]string{
		{`{"type":"yaml"}`, "response_format.type", "structural_tag"},
		{`{"type":"regex"}`, "response_format.regex", "is missing"},
		{`{"type":"json_object","schema":{}}`, "response_format.schema", "does not go with"},
		{`{"type":"json_schema","json_schema":{"name":"n"}}`, "response_format.json_schema.schema", "a JSON schema"},
		{`{"type":"json_schema","json_schema":{"schema":{"uniqueItems":true}}}`, "response_format.json_schema.schema.uniqueItems", "cannot be enforced"},
		{`{"type":"json","schema":{"enum":[]}}`, "response_format", "admits no output"},
		{`{"type":"ebnf","ebnf":"root ::= a"}`, "response_format.ebnf", "line 1, column 10"},
	} {
		w.expectRefusal(chatting("Hello").with(formatted(c[0])).with(streaming), c[1], c[2])
	}
	w.expectRefusal(chatting("Hello").with(formatted(`{"type":"json_object"}`)).with(fields{"ignore_eos": true}), "ignore_eos", "no way to end")
	w.awaitClean()
}
