package worker

import (
	"context"
	"errors"
	"sync"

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

// constrain holds work to the outputs that whole describes, unless that is nil. field is what asked for it.
func (j *job) constrain(ctx context.Context, work *engine.Request, field string, whole *grammar.Expr) error {
	s, r := j.service, j.request
	switch {
	case whole == nil:
		return nil
	case s.language.tokenizer == nil:
		return api.Invalid(field, "%s: leave it out", noTokenizer)
	case r.Endpoint == api.Chat && !r.ContinueFinal && s.language.tokenizer.StripsSpace():
		whole = grammar.SpaceStripped(whole)
	}
	compiled, err := s.compiler().Compile(ctx, field, whole)
	if fault, ok := errors.AsType[*grammar.Error](err); ok {
		return api.Invalid(fault.Field, "%s", fault.Message)
	}
	if err != nil || r.PromptOnly {
		return err
	}
	// A context request may have dropped its own, but must draw the token that any other would.
	ends := s.describeWork(r, 0).EndTokens
	if len(ends) == 0 && r.IgnoreEOS {
		return api.Invalid("ignore_eos", "leaves no way to end the output that %s describes: leave one of them out", field)
	}
	work.Structure = &engine.Structure{Grammar: compiled, Ends: ends, Field: field}
	return nil
}

// grammars is a service's compiler. It is made for the first request that needs one,
// since arranging a large vocabulary takes a moment and some megabytes.
type grammars struct {
	once     sync.Once
	compiler *grammar.Compiler
}

func (s *service) compiler() *grammar.Compiler {
	s.grammars.once.Do(func() {
		tok, entries := s.language.tokenizer, make([]grammar.Entry, s.model.Config.Vocabulary)
		for id := range int32(len(entries)) {
			entries[id] = grammar.Entry{Bytes: string(tok.TokenBytes(id)), Special: tok.Special(id)}
		}
		s.grammars.compiler = grammar.NewCompiler(entries, s.describeWork(&api.Request{}, 0).EndTokens)
	})
	return s.grammars.compiler
}
