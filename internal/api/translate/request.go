package translate

import (
	"encoding/json/jsontext"
	"fmt"
	"maps"
	"strings"

	"baton/internal/api"
)

// extensions are the fields of a chat that both APIs take as they are, beside their own.
var extensions = []string{"model", "temperature", "top_p", "top_k", "min_p", "seed", "ignore_eos", "priority", "cache_salt", "chat_template_kwargs"}

// chatRequest is the chat completion that a client's request stands for.
type chatRequest struct {
	fields   object
	messages []*chatMessage
	tools    []chatTool
	streams  bool
	origins  origins
}

// The order of these fields reaches the prompt.
type (
	chatMessage struct {
		Role      string     `json:"role"`
		Content   lines      `json:"content"`
		Reasoning lines      `json:"reasoning_content,omitzero"`
		Calls     []chatTool `json:"tool_calls,omitempty"`
		CallID    string     `json:"tool_call_id,omitempty"`
	}
	// chatTool is a tool, or a call to one.
	chatTool struct {
		ID       string       `json:"id,omitempty"`
		Type     string       `json:"type"`
		Function chatFunction `json:"function"`
	}
	chatFunction struct {
		Name        string         `json:"name"`
		Description string         `json:"description,omitempty"`
		Parameters  jsontext.Value `json:"parameters,omitzero"`
		Strict      bool           `json:"strict,omitzero"`
		Arguments   string         `json:"arguments,omitempty"`
	}
)

func (c *chatRequest) body() object {
	body := maps.Clone(c.fields)
	if body["messages"] = c.messages; len(c.tools) > 0 {
		body["tools"] = c.tools
	}
	if c.streams {
		body["stream"], body["stream_options"] = true, object{"include_usage": true, "continuous_usage_stats": true}
	}
	return body
}

// pass gives a value to a field of the chat, whose handler will check it.
func (c *chatRequest) pass(field string, v value) {
	if v.isSet() {
		c.set(field, v.raw(), v)
	}
}

func (c *chatRequest) passAll(root value, fields ...string) {
	for _, field := range fields {
		c.pass(field, root.get(field))
	}
}

func (c *chatRequest) set(field string, to any, from value) {
	c.fields[field], c.origins[field] = to, from.name
}

func (c *chatRequest) say(role, content string, from value) *chatMessage {
	c.origins[fmt.Sprintf("messages[%d]", len(c.messages))] = from.name
	c.messages = append(c.messages, &chatMessage{Role: role, Content: lines(content)})
	return c.messages[len(c.messages)-1]
}

// turn is the message for more of the assistant's reasoning, text or calls, which a chat has together.
func (c *chatRequest) turn(from value) *chatMessage {
	if last := len(c.messages) - 1; last >= 0 && c.messages[last].Role == "assistant" {
		return c.messages[last]
	}
	return c.say("assistant", "", from)
}

// lines is a text that grows by parts, of which a request may have very many.
type lines []byte

func (l lines) MarshalText() ([]byte, error) { return l, nil }

func extend(text *lines, more string) {
	if len(*text) > 0 && more != "" {
		*text = append(*text, '\n')
	}
	*text = append(*text, more...)
}

func (m *chatMessage) call(id, name, arguments string) {
	m.Calls = append(m.Calls, chatTool{id, "function", chatFunction{Name: name, Arguments: arguments}})
}

func (c *chatRequest) offer(tool, schema value) {
	f := chatFunction{Name: tool.get("name").text(), Strict: tool.get("strict").flag()}
	if description := tool.get("description"); description.isSet() {
		f.Description = description.text()
	}
	if schema.isSet() {
		f.Parameters = schema.raw()
	}
	field := fmt.Sprintf("tools[%d].function", len(c.tools))
	c.origins[field], c.origins[field+".parameters"] = tool.name, schema.name
	c.tools = append(c.tools, chatTool{Type: "function", Function: f})
}

func (c *chatRequest) demand(choice value) {
	c.set("tool_choice", object{"type": "function", "function": object{"name": choice.get("name").text()}}, choice)
	c.origins["tool_choice.function"] = choice.name
}

// constrain takes a format with a schema, and whatever else of it a chat has a place for.
func (c *chatRequest) constrain(format value) {
	described := object{"name": "answer", "schema": format.get("schema").required().raw()}
	for _, key := range []string{"name", "description", "strict"} {
		if v := format.get(key); v.isSet() {
			described[key] = v.raw()
		}
	}
	c.set("response_format", object{"type": "json_schema", "json_schema": described}, format)
	c.origins["response_format.json_schema"] = format.name
}

// origins has, for fields of the chat, the client's fields that they came from.
type origins map[string]string

// blame has an error name the client's field, by the longest start of the chat's that has an origin.
func (o origins) blame(e *api.Error) {
	field, _, _ := strings.Cut(e.Message, ": ")
	if e.Param == "" { // the chat template's errors begin with a field too, but go on as a sentence
		field, _, _ = strings.Cut(field, " ")
	}
	for end := len(field); end > 0; end = strings.LastIndexAny(field[:end], ".[") {
		if origin, known := o[field[:end]]; known {
			e.Message, e.Param = origin+e.Message[end:], origin+field[end:]
			return
		}
	}
}
