package chat

import (
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"strings"

	"github.com/ardanlabs/jinja"
)

// parseObjects parses a list of objects, which may be absent.
func parseObjects(field string, raw jsontext.Value) (jinja.Value, error) {
	list, err := parseJSON(field, raw)
	if err != nil || list.IsNone() {
		return list, err
	}
	return list, eachObject(field, list, func(jinja.Value) error { return nil })
}

// eachObject calls visit on each object of a list. The errors of visit start with the name of a
// member, and get the object's path put before them.
func eachObject(field string, list jinja.Value, visit func(object jinja.Value) error) error {
	if !list.IsList() {
		return wrongType(field, list, "an array")
	}
	for i, item := range list.AsList().Items {
		if !item.IsDict() {
			return wrongType(fmt.Sprintf("%s[%d]", field, i), item, "an object")
		}
		if err := visit(item); err != nil {
			return fmt.Errorf("%s[%d].%w", field, i, err)
		}
	}
	return nil
}

// parseMessages checks OpenAI's messages and gives them the shape that templates are written for.
// The library lets through much that Python would refuse, and would make a wrong prompt of it.
func parseMessages(raw jsontext.Value, calls callStyle) (jinja.Value, error) {
	messages, err := parseJSON("messages", raw)
	if err != nil {
		return messages, err
	}
	if messages.IsNone() || messages.IsList() && messages.AsList().Len() == 0 {
		return messages, errors.New("messages is missing or empty: send at least one message")
	}
	return messages, eachObject("messages", messages, func(message jinja.Value) error { return prepareMessage(message, calls) })
}

func prepareMessage(message jinja.Value, calls callStyle) error {
	// Any role may pass, since models have their own, such as ipython.
	role := member(message, "role")
	if !role.IsString() || role.AsString() == "" {
		return wrongType("role", role, `a role such as "system", "user", "assistant" or "tool"`)
	}
	dropNulls(message.AsDict())
	for _, name := range []string{"name", "tool_call_id", "reasoning_content", "thinking", "reasoning"} {
		if value := member(message, name); !isAbsent(value) && !value.IsString() {
			return wrongType(name, value, "a string")
		}
	}
	aliasReasoning(message.AsDict())
	content := member(message, "content")
	text, err := contentText(content, role.AsString())
	if err != nil {
		return err
	}
	message.AsDict().Set("content", jinja.NewString(text))
	list := member(message, "tool_calls")
	if isAbsent(list) {
		return nil
	}
	if calls.nullContent && isAbsent(content) {
		message.AsDict().Set("content", jinja.None())
	}
	return eachObject("tool_calls", list, calls.prepare)
}

// dropNulls removes the members that clients send back as null or, for tool_calls, as an empty
// list. Templates ask whether a member exists, and would take them for real.
func dropNulls(message *jinja.Dict) {
	kept := message.Keys[:0]
	for _, name := range message.Keys {
		value := message.Data[name]
		if value.IsNone() || name == "tool_calls" && value.IsList() && value.AsList().Len() == 0 {
			delete(message.Data, name)
		} else {
			kept = append(kept, name)
		}
	}
	message.Keys = kept
}

// aliasReasoning offers a message's reasoning under both names that templates read, as transformers does.
func aliasReasoning(message *jinja.Dict) {
	for _, name := range []string{"reasoning_content", "thinking", "reasoning"} {
		if reasoning, ok := message.Get(name); ok {
			message.Set("reasoning_content", reasoning)
			if !message.Has("thinking") {
				message.Set("thinking", reasoning)
			}
			return
		}
	}
}

// contentText returns a message's content as one string. Parts are joined by newlines, as
// TensorRT-LLM and vLLM join them.
func contentText(content jinja.Value, role string) (string, error) {
	switch {
	case content.IsString():
		return content.AsString(), nil
	case isAbsent(content) && role == "assistant":
		return "", nil
	case !content.IsList():
		return "", wrongType("content", content, "a string or an array of text parts")
	}
	var texts []string
	err := eachObject("content", content, func(part jinja.Value) error {
		if kind := member(part, "type"); !kind.Equals(jinja.NewString("text")) {
			return wrongType("type", kind, `"text", the only kind of part that is supported`)
		}
		text := member(part, "text")
		if !text.IsString() {
			return wrongType("text", text, "a string")
		}
		texts = append(texts, text.AsString())
		return nil
	})
	return strings.Join(texts, "\n"), err
}
