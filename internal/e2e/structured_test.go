package e2e

import (
	"encoding/json/jsontext"
	"regexp"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
)

func withSchema(schema string) request {
	return request{"response_format": request{"type": "json_schema", "json_schema": request{"name": "answer", "schema": jsontext.Value(schema)}}}
}

// validate uses an implementation of JSON Schema that we did not write, with formats asserted.
func validate(schema, output string) error {
	source, err := jsonschema.UnmarshalJSON(strings.NewReader(schema))
	if err != nil {
		return err
	}
	compiler := jsonschema.NewCompiler()
	compiler.UseLoader(jsonschema.SchemeURLLoader{}) // which loads nothing
	compiler.AssertFormat()
	if err := compiler.AddResource("mem:///schema.json", source); err != nil {
		return err
	}
	compiled, err := compiler.Compile("mem:///schema.json")
	if err != nil {
		return err
	}
	instance, err := jsonschema.UnmarshalJSON(strings.NewReader(output))
	if err != nil {
		return err
	}
	return compiled.Validate(instance)
}

const eventSchema = `{"type":"object","additionalProperties":false,"required":["when","name","size"],"properties":{
	"when":{"type":"string","format":"date"},"name":{"type":"string","maxLength":6},"size":{"type":"integer","minimum":10,"maximum":500}}}`

var event = chat("Hello there").with(withSchema(eventSchema)).with(request{"seed": 5, "n": 2, "max_tokens": 200, "logprobs": true})

// F6 and C4: output is constrained by a schema and by a pattern, and the generation worker is killed after 10
// streamed tokens. The grammar takes each token once, and the output is valid and matches the reference.
func TestF6_C4_StructuredOutputCrossesTheHandOverAndOutlivesItsWorker(t *testing.T) {
	const pattern = `(a[0-9]{20}z)?`
	for name, style := range styles {
		t.Run(name, func(t *testing.T) {
			c := startValved(t, routerYAML{top: style}, "", "")
			want := c.reference.mustAsk(event).outcome
			for _, one := range want.choices() {
				if err := validate(eventSchema, one.Text); err != nil || one.Finish != "stop" {
					t.Errorf("%q ends with %s: %v", one.Text, one.Finish, err)
				}
			}
			c.router.expect(event, want)

			// The end token may come first, so the context worker must allow it too.
			digits := request{"prompt": "Hello", "response_format": request{"type": "regex", "regex": pattern}, "seed": 1, "n": 8, "max_tokens": 30, "temperature": 2}
			want = c.reference.mustAsk(digits).outcome
			for _, one := range want.choices() {
				if !regexp.MustCompile("^" + pattern + "$").MatchString(one.Text) {
					t.Errorf("%q does not match", one.Text)
				}
			}
			c.router.expect(digits.streamed(), want)
			c.router.expectRefusal(chat("Hello").with(withSchema(`{"uniqueItems":true}`)), "uniqueItems")
			for _, worker := range c.generation {
				if worker.metric(generatedTokens) > 0 {
					expectHandedOver(*worker)
				}
			}

			c.expectDespite(event.streamed(), 10, kill)
			c.router.expectMetric(resumes+`{numerics="equal"}`, 1)
			expectIdle(&c.context)
		})
	}
}
