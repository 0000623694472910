package grammar

import (
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
)

// validator is an implementation of JSON Schema that we did not write, with formats asserted.
type validator struct{ *jsonschema.Schema }

func newValidator(schema string) (validator, error) {
	source, err := jsonschema.UnmarshalJSON(strings.NewReader(schema))
	if err != nil {
		return validator{}, err
	}
	compiler := jsonschema.NewCompiler()
	compiler.UseLoader(jsonschema.SchemeURLLoader{}) // which loads nothing
	compiler.AssertFormat()
	if err := compiler.AddResource("mem:///schema.json", source); err != nil {
		return validator{}, err
	}
	compiled, err := compiler.Compile("mem:///schema.json")
	return validator{compiled}, err
}

func mustValidator(tb testing.TB, schema string) validator {
	tb.Helper()
	v, err := newValidator(schema)
	if err != nil {
		tb.Fatalf("%s: %v", schema, err)
	}
	return v
}

func (v validator) check(text string) error {
	instance, err := jsonschema.UnmarshalJSON(strings.NewReader(text))
	if err != nil {
		return err
	}
	return v.Validate(instance)
}
