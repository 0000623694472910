package translate

import (
	"encoding/json/jsontext"

	"baton/internal/api"
)

// messages is the format of Anthropic's /v1/messages.
type messages struct{ hidesThinking bool }

// counted is the format of its count_tokens.
type counted struct{ *messages }

func (counted) whole(a *answer) any { return object{"input_tokens": a.usage.PromptTokens} }

func (m *messages) whole(a *answer) any {
	message, blocks := m.message(a), make([]object, len(a.parts))
	for i, p := range a.parts {
		blocks[i] = m.block(p)
	}
	message["content"] = blocks
	message["stop_reason"], message["stop_sequence"] = m.stop(a)
	return message
}

func (m *messages) message(a *answer) object {
	return object{
		"id": "msg_" + a.id, "type": "message", "role": "assistant", "model": a.model,
		"content": []object{}, "stop_reason": nil, "stop_sequence": nil, "usage": m.usage(a),
	}
}

// usage leaves what was cached out of input_tokens, as Anthropic does.
func (*messages) usage(a *answer) object {
	cached := a.usage.Details.CachedTokens
	return object{
		"input_tokens": a.usage.PromptTokens - cached, "cache_read_input_tokens": cached, "cache_creation_input_tokens": 0,
		"output_tokens": a.usage.CompletionTokens,
	}
}

func (*messages) stop(a *answer) (reason string, sequence any) {
	switch {
	case a.finish == "length":
		return "max_tokens", nil
	case a.finish == "tool_calls":
		return "tool_use", nil
	case a.stop != "":
		return "stop_sequence", a.stop
	}
	return "end_turn", nil
}

func (m *messages) block(p *part) object {
	text := p.text.String()
	switch p.kind {
	case reasoningPart:
		if m.hidesThinking {
			text = ""
		}
		return object{"type": "thinking", "thinking": text, "signature": ""}
	case textPart:
		return object{"type": "text", "text": text}
	}
	input := jsontext.Value(text)
	if input.Kind() != '{' || !input.IsValid() { // it has yet to come, or the token limit has cut it
		input = jsontext.Value("{}")
	}
	return object{"type": "tool_use", "id": p.callID, "name": p.name, "input": input}
}

func (m *messages) begin(to *stream, a *answer) {
	to.send("message_start", object{"message": m.message(a)})
}

func (m *messages) open(to *stream, a *answer) {
	to.send("content_block_start", object{"index": len(a.parts) - 1, "content_block": m.block(a.last())})
}

// deltas has the type of each kind of part's delta, and the field for its text.
var deltas = [][2]string{
	reasoningPart: {"thinking_delta", "thinking"}, textPart: {"text_delta", "text"}, callPart: {"input_json_delta", "partial_json"},
}

func (m *messages) add(to *stream, a *answer, text string) {
	if kind := a.last().kind; kind != reasoningPart || !m.hidesThinking {
		to.send("content_block_delta", object{"index": len(a.parts) - 1, "delta": object{"type": deltas[kind][0], deltas[kind][1]: text}})
	}
}

func (*messages) close(to *stream, a *answer) {
	to.send("content_block_stop", object{"index": len(a.parts) - 1})
}

func (m *messages) end(to *stream, a *answer) {
	reason, sequence := m.stop(a)
	to.send("message_delta", object{"delta": object{"stop_reason": reason, "stop_sequence": sequence}, "usage": m.usage(a)})
	to.send("message_stop", object{})
}

func (*messages) fail(to *stream, _ *answer, e *api.Error) { to.sendAs("error", e.Anthropic()) }
