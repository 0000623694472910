package translate

import (
	"slices"

	"github.com/tidwall/gjson"
)

var (
	// labels change no answer.
	labels = []string{"user", "metadata", "safety_identifier", "prompt_cache_key"}
	// stateful are the fields that need a server to remember something.
	stateful = []string{"store", "background", "previous_response_id", "conversation", "prompt"}

	responsesFields = slices.Concat(extensions, labels, stateful, []string{
		"input", "instructions", "max_output_tokens", "stream", "stream_options", "tools", "tool_choice", "parallel_tool_calls",
		"text", "reasoning", "include", "truncation", "service_tier", "top_logprobs",
		"client_metadata", // Codex's own label, which a chat has no place for
	})
)

func readResponses(root value, c *chatRequest) format {
	root.only(responsesFields...).get("model").required()
	for _, field := range stateful {
		root.get(field).neutral("Baton keeps no responses, and needs the whole conversation in input", "false")
	}
	c.passAll(root, slices.Concat(extensions, labels, []string{"parallel_tool_calls"})...)
	c.pass("max_tokens", root.get("max_output_tokens"))
	c.streams = root.get("stream").flag()
	root.get("stream_options").only("include_obfuscation").get("include_obfuscation").neutral("events are not padded", "false")
	root.get("truncation").oneOf("", "disabled")
	root.get("service_tier").oneOf("", "auto", "default")
	root.get("top_logprobs").neutral("only /v1/chat/completions gives log-probabilities", "0")
	for extra := range root.get("include").elements() {
		extra.oneOf("reasoning.encrypted_content") // asked for so that reasoning can be sent back, as its plain text can
	}
	reasoning := root.get("reasoning").only("effort", "summary")
	reasoning.get("summary").oneOf("", "auto")
	c.pass("reasoning_effort", reasoning.get("effort"))
	if instructions := root.get("instructions"); instructions.isSet() {
		c.say("system", instructions.text(), instructions)
	}
	readInput(root.get("input").required(), c)
	readResponsesTools(root, c)
	readTextOptions(root.get("text").only("format", "verbosity"), c)
	return &responses{request: root.Result}
}

func readInput(input value, c *chatRequest) {
	if c.origins["messages"] = input.name; input.Type == gjson.String {
		c.say("user", input.Str, input)
		return
	}
	for item := range input.elements() {
		switch item.get("type").oneOf("", "message", "reasoning", "function_call", "function_call_output") {
		case "reasoning":
			item.only("type", "id", "status", "summary", "content", "encrypted_content").get("encrypted_content").neutral("only its maker can read it", `""`)
			extend(&c.turn(item).Reasoning, item.get("content").texts(textOfPart("reasoning_text")))
		case "function_call":
			item.only("type", "id", "status", "call_id", "name", "arguments", "parsed_arguments")
			c.turn(item).call(item.get("call_id").text(), item.get("name").text(), item.get("arguments").text())
		case "function_call_output":
			output := item.only("type", "id", "status", "call_id", "output").get("output").required()
			c.say("tool", output.texts(textOfPart("input_text")), item).CallID = item.get("call_id").text()
		default:
			readInputMessage(item.only("type", "id", "status", "role", "content", "phase"), c)
		}
	}
}

func readInputMessage(item value, c *chatRequest) {
	role := item.get("role").oneOf("user", "assistant", "system", "developer")
	if content := item.get("content").required().texts(textOfPart("input_text", "output_text")); role == "assistant" {
		extend(&c.turn(item).Content, content)
	} else {
		c.say(role, content, item)
	}
}

func textOfPart(kinds ...string) func(value) string {
	return func(part value) string {
		part.get("type").oneOf(kinds...)
		return part.only("type", "text", "annotations", "logprobs", "parsed").get("text").text()
	}
}

func readResponsesTools(root value, c *chatRequest) {
	for tool := range root.get("tools").elements() {
		tool.get("type").oneOf("function")
		c.offer(tool.only("type", "name", "description", "parameters", "strict"), tool.get("parameters"))
	}
	if choice := root.get("tool_choice"); choice.IsObject() {
		choice.get("type").oneOf("function")
		c.demand(choice.only("type", "name"))
	} else {
		c.pass("tool_choice", choice)
	}
}

func readTextOptions(text value, c *chatRequest) {
	text.get("verbosity").oneOf("", "medium")
	format := text.get("format")
	if !format.isSet() {
		return
	}
	if format.get("type").oneOf("text", "json_object", "json_schema") == "json_schema" {
		c.constrain(format.only("type", "name", "description", "schema", "strict"))
	} else {
		c.pass("response_format", format.only("type"))
	}
}
