// Package reply splits what a chat model writes into reasoning, content and tool calls.
//
// A Parser's state follows from the prompt's last ids, the request and the text so far,
// however that text was cut into pieces. So one parser serves streamed and whole replies,
// and any worker can rebuild it. Detokenizing is left to package output, rendering to
// package chat, and enforcing a Form to the grammar engine.
package reply

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// The names that both kinds of parser have.
const (
	Auto    = "auto"
	None    = "none"
	Harmony = "harmony"
)

// Names is a choice of parsers, as the options tool_parser and reasoning_parser spell it.
type Names struct{ Tools, Reasoning string }

// Harmony says whether the output has harmony's channels.
func (n Names) Harmony() bool { return n.Tools == Harmony || n.Reasoning == Harmony }

// A clue is a parser, and the strings that a chat template has if its model needs it.
type clue struct {
	name    string
	strings []string
}

// The first clue that fits counts. A model with no form of its own is taught Hermes'.
var (
	toolClues = []clue{
		{Harmony, []string{Channel, Message}},
		{"deepseek_v3", []string{deepSeekCall, "```json"}},
		{"deepseek_v31", []string{deepSeekCall}},
		{"mistral", []string{mistralCalls}},
		{"qwen3_coder", []string{hermesCall, coderFunction}},
		{"qwen3", []string{hermesCall}},
		{"llama4_pythonic", []string{"<|header_start|>"}},
		{"llama3_json", []string{"<|start_header_id|>"}},
		{"gemma3", []string{"<start_of_turn>"}},
		{"hermes", nil},
	}
	reasoningClues = []clue{
		{Harmony, []string{Channel, Message}},
		{"mistral", []string{mistralThink.Close}},
		{"qwen3", []string{think.Open}},
		{"qwen3", []string{think.Close}},
		{None, nil},
	}
)

func follow(clues []clue, template string) string {
	lacking := func(text string) bool { return !strings.Contains(template, text) }
	return clues[slices.IndexFunc(clues, func(c clue) bool { return !slices.ContainsFunc(c.strings, lacking) })].name
}

// For replaces auto, or an empty name, by the parser that a chat template's text calls for.
func (n Names) For(template string) (Names, error) {
	if n.Harmony() {
		template = Channel + Message
	}
	if cmp.Or(n.Tools, Auto) == Auto {
		n.Tools = follow(toolClues, template)
	}
	if cmp.Or(n.Reasoning, Auto) == Auto {
		n.Reasoning = follow(reasoningClues, template)
	}
	_, knownTools := families[n.Tools]
	_, knownReasoning := sections[n.Reasoning]
	switch fits := func(name string) bool { return name == Harmony || name == None }; {
	case !knownTools && n.Tools != None:
		return n, fmt.Errorf("tool_parser %q is unknown: write auto", n.Tools)
	case !knownReasoning && !fits(n.Reasoning):
		return n, fmt.Errorf("reasoning_parser %q is unknown: write auto", n.Reasoning)
	case n.Harmony() && (!fits(n.Tools) || !fits(n.Reasoning)):
		return n, fmt.Errorf("tool_parser is %s and reasoning_parser is %s, but harmony goes only with harmony or none: leave both out", n.Tools, n.Reasoning)
	}
	return n, nil
}
