// Package chat renders a conversation into a prompt with a model's Jinja chat template, as
// transformers' apply_chat_template does, or in gpt-oss's harmony format. It tells a model of
// tools where its template does not.
//
// It leaves tokenizing to package tokenizer, and reading the answer to package reply. A template
// writes its own special tokens, so the prompt is encoded without adding any.
package chat

import (
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/ardanlabs/jinja"

	"baton/internal/text/reply"
)

// Template is a model's chat template. It is safe for concurrent use.
type Template struct {
	// Parsers read the answers to its prompts.
	Parsers reply.Names

	plain         *jinja.Template // nil for harmony
	withTools     *jinja.Template // the one named tool_use, if there is one
	source        string          // of both
	specialTokens map[string]string
	calls         callStyle
	gaps          gaps
}

// Input is one request. The values are raw JSON, since a prompt depends on the order of keys and
// on 1 against 1.0. All but Messages may be empty or null.
type Input struct {
	Messages  jsontext.Value
	Tools     jsontext.Value
	Documents jsontext.Value
	Kwargs    jsontext.Value // chat_template_kwargs: more variables for the template

	AddGenerationPrompt bool
	ContinueFinal       bool      // the prompt ends with the last message's content; not with AddGenerationPrompt
	Now                 time.Time // what strftime_now sees, in UTC

	// Render does not read these two.
	ToolChoice      string // only none changes the prompt, so that forcing a call spoils no cache
	ReasoningEffort string
	variable        variable
}

// Render returns what the Jinja template writes; harmony has none. Any error is a fault in the input, worded for the client.
func (t *Template) Render(in Input) (string, error) {
	if t.plain == nil {
		return "", errors.New("harmony is not a Jinja template")
	}
	if err := checkWeight(in); err != nil {
		return "", err
	}
	variables, err := t.variables(in)
	if err != nil {
		return "", err
	}
	template := t.plain
	if t.withTools != nil && !variables["tools"].IsNone() {
		template = t.withTools
	}
	if in.ContinueFinal {
		return executeOpen(template, variables)
	}
	return execute(template, variables)
}

func (t *Template) variables(in Input) (variables map[string]jinja.Value, err error) {
	variables = map[string]jinja.Value{
		"add_generation_prompt": jinja.NewBool(in.AddGenerationPrompt),
		"raise_exception":       jinja.NewCallable("raise_exception", raiseException),
		"strftime_now":          strftimeNow(in.Now),
	}
	if variables["messages"], err = parseMessages(in.Messages, t.calls); err != nil {
		return nil, err
	}
	if variables["tools"], err = parseObjects("tools", in.Tools); err != nil {
		return nil, err
	}
	if variables["documents"], err = parseObjects("documents", in.Documents); err != nil {
		return nil, err
	}
	for name, text := range t.specialTokens {
		variables[name] = jinja.NewString(text)
	}
	if in.variable.name != "" {
		variables[in.variable.name] = in.variable.value
	}
	return variables, addKwargs(variables, in.Kwargs)
}

// reserved is the variables that a request sets through fields of their own, which are checked.
var reserved = []string{"messages", "tools", "documents", "add_generation_prompt"}

func addKwargs(variables map[string]jinja.Value, raw jsontext.Value) error {
	kwargs, err := parseJSON("chat_template_kwargs", raw)
	if err != nil || kwargs.IsNone() {
		return err
	}
	if !kwargs.IsDict() {
		return wrongType("chat_template_kwargs", kwargs, "an object")
	}
	for _, name := range kwargs.AsDict().Keys {
		if slices.Contains(reserved, name) {
			return fmt.Errorf("chat_template_kwargs.%s is not allowed: set %[1]s in the request itself", name)
		}
		variables[name] = kwargs.AsDict().Data[name]
	}
	return nil
}

// refusal is a template's own verdict on a conversation, from raise_exception.
type refusal string

func (r refusal) Error() string { return "the chat template refuses this conversation: " + string(r) }

func raiseException(args []jinja.Value, _ map[string]jinja.Value) (jinja.Value, error) {
	if len(args) != 1 || !args[0].IsString() {
		return jinja.None(), refusal(fmt.Sprint(args))
	}
	return jinja.None(), refusal(args[0].AsString())
}

func execute(template *jinja.Template, variables map[string]jinja.Value) (prompt string, err error) {
	defer func() {
		if refused, ok := errors.AsType[refusal](err); ok {
			err = refused
		} else if err != nil {
			err = fmt.Errorf("the chat template cannot render this conversation: %w", err)
		}
	}()
	defer panicToError(&err)
	return template.RenderValues(variables)
}

// panicToError is deferred around calls to the library, which panics on some ill-typed values.
func panicToError(err *error) {
	if cause := recover(); cause != nil {
		*err = fmt.Errorf("%v", cause)
	}
}
