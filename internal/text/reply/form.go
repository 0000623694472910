package reply

import "strings"

// Call is a whole tool call, or a part of one. Only the first part has the Name.
type Call struct {
	Index     int // among the calls of its choice
	Name      string
	Arguments string // a JSON object, once its parts are joined
}

// Form is one exact way to write calls: the one that a model is taught, and that a grammar enforces.
// A parser that no grammar helps takes the model's other ways too.
type Form struct {
	// Trigger begins the first call, and is in no other text. Without one, calls are the whole answer.
	Trigger string

	Open, Between, Close                        string // of a list of calls
	BeforeName, BeforeArguments, AfterArguments string
}

// Write spells out calls.
func (f Form) Write(calls ...Call) string {
	texts := make([]string, len(calls))
	for i, c := range calls {
		texts[i] = f.BeforeName + c.Name + f.BeforeArguments + c.Arguments + f.AfterArguments
	}
	return f.Open + strings.Join(texts, f.Between) + f.Close
}

// Section is the markers around reasoning.
type Section struct{ Open, Close string }

var (
	think        = Section{"<think>", "</think>"}
	mistralThink = Section{"[THINK]", "[/THINK]"}

	// TensorRT-LLM's three names differ in whether the prompt opens the section. Here the prompt itself says.
	sections = map[string]Section{"qwen3": think, "qwen3_5": think, "deepseek-r1": think, "mistral": mistralThink}
)

// Harmony's markers.
const (
	Start     = "<|start|>"
	Channel   = "<|channel|>"
	Constrain = "<|constrain|>"
	Message   = "<|message|>"
	End       = "<|end|>"
	EndCall   = "<|call|>"
	Return    = "<|return|>"
)

// The other families' markers.
const (
	hermesCall, hermesCallEnd = "<tool_call>", "</tool_call>"
	coderFunction             = "<function="

	pythonTag, pythonStart, pythonEnd = "<|python_tag|>", "<|python_start|>", "<|python_end|>"

	mistralCalls, mistralID, mistralArguments = "[TOOL_CALLS]", "[CALL_ID]", "[ARGS]"

	deepSeekCalls, deepSeekCallsEnd = "<｜tool▁calls▁begin｜>", "<｜tool▁calls▁end｜>"
	deepSeekCall, deepSeekCallEnd   = "<｜tool▁call▁begin｜>", "<｜tool▁call▁end｜>"
	deepSeekSeparator               = "<｜tool▁sep｜>"

	fence = "```"
)

// family is how some models write calls.
type family struct {
	form    Form
	markers []string // that a tokenizer may have as special tokens
	// read takes whole calls, or punctuation between them, at the parser's place. The caller goes back if it fails.
	read func(*Parser) (calls []Call, ok bool)
}

var (
	hermesForm = Form{
		Trigger: hermesCall, Between: "\n",
		BeforeName: hermesCall + "\n" + `{"name": "`, BeforeArguments: `", "arguments": `, AfterArguments: "}\n" + hermesCallEnd,
	}
	bareForm = Form{Between: "\n", BeforeName: `{"name": "`, BeforeArguments: `", "parameters": `, AfterArguments: "}"}

	// Mistral's tokenizers up to version 7 have a list, and later ones a token between name and arguments.
	mistralListForm = Form{
		Trigger: mistralCalls, Open: mistralCalls + "[", Between: ", ", Close: "]",
		BeforeName: `{"name": "`, BeforeArguments: `", "arguments": `, AfterArguments: "}",
	}
	mistralForm = Form{Trigger: mistralCalls, BeforeName: mistralCalls, BeforeArguments: mistralArguments}

	deepSeekV3Form = Form{
		Trigger: deepSeekCalls, Open: deepSeekCalls, Between: "\n", Close: deepSeekCallsEnd,
		BeforeName: deepSeekCall + "function" + deepSeekSeparator, BeforeArguments: "\n" + fence + "json\n", AfterArguments: "\n" + fence + deepSeekCallEnd,
	}
	deepSeekV31Form = Form{
		Trigger: deepSeekCalls, Open: deepSeekCalls, Close: deepSeekCallsEnd,
		BeforeName: deepSeekCall, BeforeArguments: deepSeekSeparator, AfterArguments: deepSeekCallEnd,
	}
	harmonyForm = Form{BeforeName: Channel + "commentary to=functions.", BeforeArguments: " " + Constrain + "json" + Message, AfterArguments: EndCall}

	hermes          = family{hermesForm, []string{hermesCall, hermesCallEnd}, (*Parser).hermesCalls}
	llama           = family{bareForm, []string{pythonTag, pythonStart, pythonEnd}, (*Parser).llamaCalls}
	deepSeekMarkers = []string{deepSeekCalls, deepSeekCallsEnd, deepSeekCall, deepSeekCallEnd, deepSeekSeparator}

	families = map[string]family{
		"hermes": hermes, "qwen3": hermes, "qwen3_coder": hermes,
		"llama3_json": llama, "llama4_pythonic": llama,
		"gemma3":       {bareForm, nil, (*Parser).gemmaCalls},
		"mistral":      {mistralListForm, []string{mistralCalls, mistralID, mistralArguments}, (*Parser).mistralCalls},
		"deepseek_v3":  {deepSeekV3Form, deepSeekMarkers, (*Parser).deepSeekCalls},
		"deepseek_v31": {deepSeekV31Form, deepSeekMarkers, (*Parser).deepSeekCalls},
		Harmony:        {form: harmonyForm, markers: []string{Start, Channel, Constrain, Message, End, EndCall, Return}},
	}
)

// Form is the form that a prompt teaches, if the chat template does not.
func (n Names) Form() Form { return families[n.Tools].form }
