package translate

import (
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"baton/internal/api"
)

// messagesFields are Anthropic's. Baton caches every prompt, so cache_control asks for what happens anyway.
var messagesFields = slices.Concat(extensions, []string{
	"messages", "system", "max_tokens", "stop_sequences", "stream", "tools", "tool_choice", "thinking", "output_config", "output_format",
	"metadata", "cache_control", "service_tier", "speed", "context_management",
})

func readMessages(root value, c *chatRequest) format {
	c.pass("max_tokens", root.get("max_tokens").required())
	c.streams = root.get("stream").flag()
	return readConversation(root, c)
}

func readCount(root value, c *chatRequest) format {
	root.get("stream").neutral("a count is not streamed", "false")
	return counted{readConversation(root, c)}
}

func readConversation(root value, c *chatRequest) *messages {
	root.only(messagesFields...).get("model").required()
	c.passAll(root, extensions...)
	c.pass("stop", root.get("stop_sequences"))
	c.pass("user", root.get("metadata").only("user_id").get("user_id"))
	root.get("service_tier").oneOf("", "auto", "standard_only")
	root.get("speed").oneOf("", "standard")
	for edit := range root.get("context_management").only("edits").get("edits").elements() {
		if edit.get("keep").Str != "all" {
			edit.refuse("is not supported, since Baton does not edit a conversation: leave it out")
		}
	}
	if system := readSystem(root.get("system")); system != "" {
		c.say("system", system, root.get("system"))
	}
	last := readTurns(root.get("messages").required(), c)
	readAnthropicTools(root, c)
	output := root.get("output_config").only("effort", "format")
	c.pass("reasoning_effort", output.get("effort"))
	for _, format := range []value{root.get("output_format"), output.get("format")} {
		if format.isSet() {
			format.only("type", "schema").get("type").oneOf("json_schema")
			c.constrain(format)
		}
	}
	if last.Get("role").Str == "assistant" && len(c.messages) > 0 {
		readPrefill(root, last, c)
	}
	return &messages{hidesThinking: readThinking(root, c)}
}

// billingHeader begins a block in which Claude Code labels its requests for Anthropic. It differs
// from one to the next, so at the start of the prompt it would leave nothing to find in the cache.
const billingHeader = "x-anthropic-billing-header:"

func readSystem(system value) string {
	if !system.IsArray() {
		return system.texts(textBlock)
	}
	var texts []string
	for block := range system.elements() {
		if text := textBlock(block); !strings.HasPrefix(text, billingHeader) || strings.Contains(strings.TrimSpace(text), "\n") {
			texts = append(texts, text)
		}
	}
	return strings.Join(texts, "\n")
}

func textBlock(block value) string {
	block.get("type").oneOf("text")
	block.only("type", "text", "cache_control", "citations", "parsed_output").get("citations").neutral("Baton does not cite", "[]")
	return block.get("text").text()
}

func readTurns(turns value, c *chatRequest) (last value) {
	for last = range turns.elements() {
		content := last.only("role", "content").get("content").required()
		switch role := last.get("role").oneOf("user", "assistant", "system"); {
		case role == "assistant" && content.Type == gjson.String:
			extend(&c.turn(last).Content, content.Str)
		case role == "assistant":
			readAssistantBlocks(content, c.turn(last))
		case role == "user" && content.IsArray():
			readUserBlocks(last, c)
		default:
			c.say(role, content.texts(textBlock), last)
		}
	}
	if !last.Exists() {
		turns.want("a list of one message or more")
	}
	return last
}

// readPrefill has the answer go on from a last message of the assistant's. An empty one asks for nothing.
func readPrefill(root, last value, c *chatRequest) {
	switch begun := c.messages[len(c.messages)-1]; {
	case len(begun.Content)+len(begun.Reasoning)+len(begun.Calls) == 0:
		c.messages = c.messages[:len(c.messages)-1]
	case c.fields["response_format"] != nil:
		last.refuse("begins the answer, but a format describes all of it: leave one of them out")
	case root.Get("thinking.type").Str == "enabled":
		last.refuse("begins the answer, but thinking would have to come before it: leave one of them out")
	default:
		c.set(api.ContinueField, true, last)
	}
}

// readUserBlocks makes a message of each tool's result, and of each run of text.
func readUserBlocks(turn value, c *chatRequest) {
	var open *chatMessage
	for block := range turn.get("content").elements() {
		if block.get("type").oneOf("text", "tool_result") == "text" {
			if open == nil {
				open = c.say("user", "", turn)
			}
			extend(&open.Content, textBlock(block))
			continue
		}
		result := block.only("type", "tool_use_id", "content", "is_error", "cache_control").get("content").texts(textBlock)
		if block.get("is_error").flag() {
			result = "Error: " + result // a chat has no other way to say so
		}
		c.say("tool", result, block).CallID, open = block.get("tool_use_id").text(), nil
	}
}

func readAssistantBlocks(blocks value, m *chatMessage) {
	for block := range blocks.elements() {
		switch block.get("type").oneOf("text", "thinking", "tool_use") {
		case "text":
			extend(&m.Content, textBlock(block))
		case "thinking":
			extend(&m.Reasoning, block.only("type", "thinking", "signature").get("thinking").text())
		case "tool_use":
			block.only("type", "id", "name", "input", "cache_control", "caller")
			if !block.get("input").IsObject() {
				block.get("input").want("an object")
			}
			m.call(block.get("id").text(), block.get("name").text(), block.get("input").Raw)
		}
	}
}

func readAnthropicTools(root value, c *chatRequest) {
	for tool := range root.get("tools").elements() {
		tool.get("type").oneOf("", "custom")
		tool.only("type", "name", "description", "input_schema", "strict", "cache_control", "eager_input_streaming", "defer_loading")
		tool.get("defer_loading").neutral("every tool is in the prompt", "false")
		c.offer(tool, tool.get("input_schema").required())
	}
	choice := root.get("tool_choice").only("type", "name", "disable_parallel_tool_use")
	if !choice.isSet() {
		return
	}
	switch kind := choice.get("type").oneOf("auto", "any", "tool", "none"); kind {
	case "tool":
		c.demand(choice)
	case "any":
		c.set("tool_choice", "required", choice)
	default:
		c.set("tool_choice", kind, choice)
	}
	if single := choice.get("disable_parallel_tool_use"); single.flag() {
		c.set("parallel_tool_calls", false, single)
	}
}

// readThinking sets the budget, and the switch that chat templates have under two usual names.
func readThinking(root value, c *chatRequest) (hidden bool) {
	thinking := root.get("thinking").only("type", "budget_tokens", "display")
	if !thinking.isSet() {
		return false
	}
	on := thinking.get("type").oneOf("enabled", "adaptive", "disabled") != "disabled"
	if budget := thinking.get("budget_tokens"); !on {
		c.set("thinking_token_budget", 0, thinking) // for the templates that have no switch
	} else if budget.Type != gjson.Number || budget.Num < root.get("max_tokens").Num-1 { // or max_tokens comes first
		c.pass("thinking_token_budget", budget)
	}
	own, arguments := root.get("chat_template_kwargs"), object{"enable_thinking": on, "thinking": on}
	if own.isSet() && !own.IsObject() {
		own.want("an object")
	}
	for key, argument := range own.ForEach {
		arguments[key.Str] = own.member(key.Str, argument).raw()
	}
	c.fields["chat_template_kwargs"] = arguments
	return thinking.get("display").oneOf("", "summarized", "omitted") == "omitted"
}
