package api

import (
	"encoding/json/jsontext"
	"slices"
	"strings"
	"unicode"

	"github.com/tidwall/gjson"
)

// The values of tool_choice, and what stands for one that names a function.
const (
	ToolChoiceNone     = "none"
	ToolChoiceAuto     = "auto"
	ToolChoiceRequired = "required"
	ToolChoiceNamed    = "function"
)

// ToolUse is the calls that a chat's answer may have.
type ToolUse struct {
	Functions  []Function
	Choice     string // auto unless the request says otherwise
	Named      string // with ToolChoiceNamed
	SingleCall bool   // parallel_tool_calls is false
}

// Function is an entry of tools.
type Function struct {
	Field      string // what errors call it
	Name       string
	Parameters jsontext.Value // a JSON Schema, or nil
	Strict     bool
}

// Forced says whether the answer must be calls.
func (u *ToolUse) Forced() bool { return u.Choice == ToolChoiceRequired || u.Choice == ToolChoiceNamed }

// Callable is the functions that tool_choice leaves.
func (u *ToolUse) Callable() []Function {
	switch u.Choice {
	case ToolChoiceNone:
		return nil
	case ToolChoiceNamed:
		return slices.DeleteFunc(slices.Clone(u.Functions), func(f Function) bool { return f.Name != u.Named })
	}
	return u.Functions
}

func (u *ToolUse) readTool(tool field) error {
	if kind := tool.get("type"); kind.Exists() && kind.Str != "function" {
		return kind.want(`"function"`)
	}
	function := tool.get("function")
	if !function.IsObject() {
		return function.want("an object")
	}
	next := Function{Field: function.name}
	for _, member := range []struct {
		name string
		read reader
	}{{"parameters", rawObject(&next.Parameters)}, {"strict", boolean(&next.Strict)}, {"description", text(new(string))}} {
		if value := function.get(member.name); value.Type != gjson.Null {
			if err := member.read(value); err != nil {
				return err
			}
		}
	}
	name := function.get("name")
	if next.Name = name.Str; next.Name == "" || strings.ContainsFunc(next.Name, endsName) {
		return name.want("a name of letters, digits and any of _-.:/")
	}
	u.Functions = append(u.Functions, next)
	return nil
}

// endsName keeps out of a name whatever a model's syntax for calls could put after it.
func endsName(r rune) bool {
	return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("_-.:/", r)
}

func (u *ToolUse) readChoice(f field) error {
	if slices.Contains([]string{ToolChoiceNone, ToolChoiceAuto, ToolChoiceRequired}, f.Str) {
		u.Choice = f.Str
		return nil
	}
	if !f.IsObject() || f.get("type").Exists() && f.get("type").Str != ToolChoiceNamed {
		return f.want(`"none", "auto", "required" or {"type": "function", "function": {"name": ...}}`)
	}
	u.Choice = ToolChoiceNamed
	if err := (schema{"type": text(new(string)), "function": schema{"name": text(&u.Named)}.read}).read(f); err != nil || u.Named != "" {
		return err
	}
	return Invalid(f.name+".function.name", "is required")
}

func (u *ToolUse) readParallel(f field) error {
	u.SingleCall = !f.Bool()
	return boolean(new(bool))(f)
}

func (u *ToolUse) check() error {
	seen := make(map[string]bool, len(u.Functions))
	for _, f := range u.Functions {
		if seen[f.Name] {
			return Invalid(f.Field+".name", "is %q, as an earlier tool's is: give each tool its own name", Excerpt(f.Name, quoteBytes))
		}
		seen[f.Name] = true
	}
	switch {
	case u.Forced() && len(u.Functions) == 0:
		return Invalid("tool_choice", "asks for a call, but there are no tools: send some, or leave it out")
	case u.Choice == ToolChoiceNamed && !seen[u.Named]:
		return Invalid("tool_choice.function.name", "is %q, which is not among the tools", Excerpt(u.Named, quoteBytes))
	}
	return nil
}

func (c *Conversation) readEffort(f field) error {
	if !slices.Contains([]string{"none", "minimal", "low", "medium", "high", "xhigh", "max"}, f.Str) {
		return f.want("none, minimal, low, medium, high, xhigh or max")
	}
	c.ReasoningEffort = f.Str
	return nil
}
