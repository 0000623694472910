package api

import (
	"bytes"
	"encoding/json/jsontext"
	"strings"

	"github.com/tidwall/gjson"
)

const (
	packedIDsField = "prompt_token_ids_b64"
	// ContinueField asks that a chat's answer go on within its last message.
	ContinueField = "continue_final_message"
)

func (r *Request) chatSchema() schema {
	return schema{
		"messages":              r.readNoMessages,
		"prompt_token_ids":      r.readChatIDs,
		packedIDsField:          r.readPackedIDs,
		"tools":                 objects(&r.Tools, r.ToolUse.readTool),
		"tool_choice":           r.ToolUse.readChoice,
		"parallel_tool_calls":   r.ToolUse.readParallel,
		"reasoning_effort":      r.readEffort,
		"metadata":              rawObject(new(jsontext.Value)), // these three are labels, which change no answer
		"prompt_cache_key":      text(new(string)),
		"safety_identifier":     text(new(string)),
		"documents":             objects(&r.Documents, func(field) error { return nil }),
		"chat_template":         someText(&r.Template),
		"chat_template_kwargs":  rawObject(&r.TemplateArguments),
		"add_generation_prompt": boolean(&r.AddGenerationPrompt),
		ContinueField:           boolean(&r.ContinueFinal),
		"max_completion_tokens": r.readMaxTokens,
		"logprobs":              boolean(&r.LogProbs),
		"top_logprobs":          integer(&r.Alternatives, 0, MaxAlternatives),
	}
}

// readLong takes the two members that can be long, if they are well, without parsing or copying
// their JSON: a generation worker has no use for the messages, and is waited for.
func (r *Request) readLong(name string, raw []byte) (taken bool) {
	switch {
	case name == "messages" && raw[0] == '[' && bytes.TrimSpace(raw[1:])[0] != ']':
		if r.Messages = raw; r.Prompts == nil {
			r.Prompts = []Prompt{{Field: name}}
		}
		return true
	case name == packedIDsField && raw[0] == '"':
		if ids, err := unpackIDs(raw[1 : len(raw)-1]); err == nil && len(ids) > 0 {
			r.Prompts = []Prompt{{Field: name, IDs: ids}}
			return true
		}
	}
	return false
}

// readNoMessages is for what readLong leaves. An empty list is left to the chat template's checks.
func (r *Request) readNoMessages(f field) error {
	if r.Prompts == nil {
		r.Prompts = []Prompt{{Field: f.name}}
	}
	return objects(&r.Messages, checkMessage)(f)
}

// checkMessage refuses images even if token ids stand in for the messages. It
// leaves the rest of each message to the chat template's checks.
func checkMessage(message field) error {
	if content := message.get("content"); content.IsArray() {
		return objects(new(jsontext.Value), checkPart)(content)
	}
	return nil
}

func checkPart(part field) error {
	if kind := part.get("type"); kind.Str != "text" {
		return kind.want(`"text": images, sound and files are not supported`)
	}
	return text(new(string))(part.get("text"))
}

// readChatIDs yields to the packed ids: a router adds those, from the context
// worker, beside any that were in the request.
func (r *Request) readChatIDs(f field) error {
	prompt, err := readPromptIDs(f)
	if r.Prompts == nil || r.Prompts[0].Field != packedIDsField {
		r.Prompts = []Prompt{prompt}
	}
	return err
}

func (r *Request) readPackedIDs(f field) error {
	var packed string
	if err := someText(&packed)(f); err != nil {
		return err
	}
	ids, err := UnpackIDs(packed)
	if err != nil {
		return Invalid(f.name, "%v", err)
	}
	r.Prompts = []Prompt{{Field: f.name, IDs: ids}}
	return nil
}

// settleContinuation turns the generation prompt off for a message that can be continued.
func (c *Conversation) settleContinuation(body Object) error {
	if !c.ContinueFinal {
		return nil
	}
	switch last := c.lastMessage(); {
	case body.Get("add_generation_prompt").Bool():
		return Invalid(ContinueField, "goes on with the last message, but add_generation_prompt begins a new one: leave one of them out")
	case last.Get("role").Str != assistant:
		return Invalid(ContinueField, "needs a last message of the assistant's: add one with the answer's first words")
	case last.Get("tool_calls.0").Exists():
		return Invalid(ContinueField, "cannot go on with a message that calls tools: send their results after it")
	}
	c.AddGenerationPrompt = false
	return nil
}

func (c *Conversation) lastMessage() (last gjson.Result) {
	for _, message := range gjson.ParseBytes(c.Messages).ForEach {
		last = message
	}
	return last
}

// Continued is the text that a chat's echo repeats: that of the last message, if
// the answer goes on in its role.
func (c *Conversation) Continued() string {
	last := c.lastMessage()
	if c.AddGenerationPrompt && last.Get("role").Str != assistant {
		return ""
	}
	content := last.Get("content")
	if !content.IsArray() {
		return content.Str
	}
	var texts []string
	for _, part := range content.ForEach {
		texts = append(texts, part.Get("text").Str)
	}
	return strings.Join(texts, "\n")
}
