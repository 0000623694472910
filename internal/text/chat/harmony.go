package chat

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"baton/internal/text/reply"
)

// The system message that gpt-oss was trained with.
const (
	harmonyIdentity = "You are ChatGPT, a large language model trained by OpenAI."
	harmonySystem   = "%s\nKnowledge cutoff: 2024-06\nCurrent date: %s\n\nReasoning: %s\n\n" +
		"# Valid channels: analysis, commentary, final. Channel must be included for every message."
	harmonyToolsNote    = "\nCalls to these tools must go to the commentary channel: 'functions'."
	harmonyInstructions = "# Instructions\n\n"
)

// maxHarmonyToolsBytes is more than gpt-oss's positions hold. Declaring a schema reads it once for each level of nesting.
const maxHarmonyToolsBytes = 1 << 20

// harmonyWriter makes a prompt in gpt-oss's format, with the ids of OpenAI's library for it. Unlike the
// model's template, it takes several calls in a message, and no message's text can pass for a marker.
type harmonyWriter struct {
	pieces    []piece
	functions map[string]string // by the id of their call
	last      string            // the function that was called last
}

func renderHarmony(in Input) (Prompt, error) {
	turns, err := readTurns(in, callStyle{anyArguments: true})
	if err != nil {
		return Prompt{}, err
	}
	w := harmonyWriter{functions: map[string]string{}}
	leading := 0
	for leading < len(turns) && (turns[leading].role == system || turns[leading].role == developer) {
		leading++
	}
	if err := w.preface(in, turns[:leading]); err != nil {
		return Prompt{}, err
	}
	// Reasoning is kept only while its turn goes on: through calls, until an answer.
	answered := -1
	for i, t := range turns {
		if t.role == assistant && len(t.calls) == 0 && (!in.ContinueFinal || i < len(turns)-1) {
			answered = i
		}
	}
	for i := leading; i < len(turns); i++ {
		if err := w.turn(turns[i], i > answered); err != nil {
			return Prompt{}, fmt.Errorf("messages[%d].%w", i, err)
		}
	}
	if in.ContinueFinal {
		w.pieces = w.pieces[:len(w.pieces)-1] // the marker that ends the message
	} else if in.AddGenerationPrompt {
		w.write(reply.Start, assistant)
	}
	var text strings.Builder
	for _, p := range w.pieces {
		text.WriteString(p.text)
	}
	return Prompt{text.String(), w.pieces}, nil
}

// preface writes the system message, which is the format's own, and the developer's, which has the client's.
func (w *harmonyWriter) preface(in Input, instructions []turn) error {
	kwargs := gjson.ParseBytes(in.Kwargs)
	effort := cmp.Or(kwargs.Get("reasoning_effort").String(), in.ReasoningEffort, "medium")
	switch {
	case !slices.Contains([]string{"low", "medium", "high"}, effort):
		return fmt.Errorf("reasoning_effort is %.40q, but this model has low, medium and high: choose one of them", effort)
	case kwargs.Get("builtin_tools.0").Exists():
		return errors.New("chat_template_kwargs.builtin_tools is not supported: describe them in tools")
	case len(in.Tools) > maxHarmonyToolsBytes:
		return fmt.Errorf("tools is %d bytes, limit is %d: send fewer, or shorter ones", len(in.Tools), maxHarmonyToolsBytes)
	case in.Documents.Kind() == '[':
		return errors.New("documents has no place in this model's prompt: put them in a message")
	}
	about := fmt.Sprintf(harmonySystem, cmp.Or(kwargs.Get("model_identity").Str, harmonyIdentity), in.Now.UTC().Format("2006-01-02"), effort)
	texts := make([]string, len(instructions))
	for i, t := range instructions {
		texts[i] = t.content
	}
	text := joinText(texts...)
	if text != "" {
		text = harmonyInstructions + text
	}
	if in.Tools.Kind() == '[' {
		about, text = about+harmonyToolsNote, joinText(text, declareFunctions(gjson.ParseBytes(in.Tools)))
	}
	w.message(system, about)
	if text != "" {
		w.message(developer, text)
	}
	return nil
}

func (w *harmonyWriter) turn(t turn, withReasoning bool) error {
	switch t.role {
	case system, developer:
		w.message(developer, harmonyInstructions+t.content)
	case user:
		w.message(user, t.content)
	case assistant:
		w.answer(t, withReasoning)
	case tool:
		name := cmp.Or(w.functions[t.callID], t.name, w.last)
		if name == "" {
			return errors.New("tool_call_id names no earlier call: put the assistant's message with that call before it")
		}
		w.write(reply.Start, "functions."+name, " to="+assistant)
		w.body("commentary", t.content)
	default:
		return fmt.Errorf("role is %.40q: it must be system, developer, user, assistant or tool", t.role)
	}
	return nil
}

func (w *harmonyWriter) answer(t turn, withReasoning bool) {
	say := func(channel, text string) {
		w.write(reply.Start, assistant)
		w.body(channel, text)
	}
	if withReasoning && t.reasoning != "" {
		say("analysis", t.reasoning)
	}
	if len(t.calls) == 0 {
		say("final", t.content)
	} else if t.content != "" {
		say("commentary", t.content)
	}
	for _, call := range t.calls {
		if w.last = call.Name; call.id != "" {
			w.functions[call.id] = call.Name
		}
		w.write(reply.Start, assistant, " to=functions."+call.Name)
		w.write(reply.Channel, "commentary", " ")
		w.write(reply.Constrain, "json")
		w.write(reply.Message, call.Arguments)
		w.write(reply.EndCall)
	}
}

// message writes one that has no channel.
func (w *harmonyWriter) message(role, text string) {
	w.write(reply.Start, role)
	w.write(reply.Message, text)
	w.write(reply.End)
}

func (w *harmonyWriter) body(channel, text string) {
	w.write(reply.Channel, channel)
	w.write(reply.Message, text)
	w.write(reply.End)
}

func (w *harmonyWriter) write(marker string, texts ...string) {
	w.pieces = append(w.pieces, piece{marker, true})
	for _, text := range texts {
		w.pieces = append(w.pieces, piece{text: text})
	}
}
