package worker

import (
	"context"

	"baton/internal/api"
	"baton/internal/engine"
	"baton/internal/engine/grammar"
)

// formatGrammar describes the content that a response_format allows. It is nil for free text.
func formatGrammar(f api.Format) *grammar.Expr {
	switch f.Kind {
	case api.JSONSchemaFormat:
		return grammar.JSON(f.Field, []byte(f.Source))
	case api.RegexFormat:
		return grammar.Regex(f.Field, f.Source)
	case api.EBNFFormat:
		return grammar.EBNF(f.Field, f.Source)
	case api.StructuralTagFormat:
		return grammar.StructuralTag(f.Field, []byte(f.Source))
	}
	return nil
}

// constrain holds work to the outputs that whole describes, or to none if it is nil. field is what asked for it.
func (j *job) constrain(_ context.Context, _ *engine.Request, field string, whole *grammar.Expr) error {
	if whole == nil {
		return nil
	}
	return api.Invalid(field, "is not built yet")
}

// grammars compiles a service's grammars. The zero value is ready.
type grammars struct{}
