package api

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"net/http"
	"reflect"
	"strings"
	"testing"
)

func completion(members string) string { return `{"model":"m","prompt":"hi"` + members + `}` }
func chat(members string) string {
	return `{"model":"m","messages":[{"role":"user","content":"hi"}]` + members + `}`
}

func mustParse(t *testing.T, endpoint Endpoint, body string) *Request {
	t.Helper()
	r, err := ParseRequest(endpoint, []byte(body))
	if err != nil {
		t.Fatalf("%s: %v", body, err)
	}
	return r
}

func TestDefaults(t *testing.T) {
	want := &Request{
		Endpoint: Completions, Prompts: []Prompt{{Field: "prompt", Text: "hi"}}, AddSpecialTokens: true,
		Conversation: Conversation{AddGenerationPrompt: true}, Choices: 1, Drawn: 1, Priority: 0.5,
		Sampling: Sampling{Temperature: 1, TopP: 1, RepetitionPenalty: 1}, SkipSpecialTokens: true, Detokenize: true,
		Disaggregated: Disaggregated{Type: ContextAndGeneration}, ToolUse: ToolUse{Choice: ToolChoiceAuto},
	}
	if got := mustParse(t, Completions, completion("")); !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
	if mustParse(t, Chat, chat("")).AddSpecialTokens {
		t.Error("chat adds special tokens on top of its template's")
	}
}

const everyParam = `{"request_type":"GENERATION_ONLY","disagg_id":9223372036854775807,"ctx_request_id":1,"ctx_dp_rank":0,
	"first_gen_tokens":[3],"first_gen_log_probs":[-0.5],"encoded_opaque_state":"AAEC","draft_tokens":null,"schedule_style":1,
	"ctx_info_endpoint":["a","b"],"return_prompt_token_ids_b64":true,
	"ctx_usage":{"prompt_tokens":2,"total_tokens":3,"completion_tokens":1,"prompt_tokens_details":{"cached_tokens":1}}}`

var everyChatField = chat(`,"prompt_token_ids_b64":"AQAAAMM6AAByDAAA","prompt_token_ids":[1,2],"chat_template_kwargs":{"z":1.0,"a":1},
	"tool_choice":{"type":"function","function":{"name":"f"}},"parallel_tool_calls":false,"reasoning_effort":"low",
	"add_generation_prompt":false,"tools":[{"function":{"name":"f","strict":true,"parameters":{}}}],"documents":[{"z":"1"}],"chat_template":"t","cache_salt":"s",
	"add_special_tokens":true,"truncate_prompt_tokens":11,"n":2,"best_of":2,"max_completion_tokens":5,"max_tokens":5.0,"min_tokens":4,
	"priority":1,"temperature":0.5,"top_k":7,"top_p":0.25,"top_p_min":0.125,"min_p":0.75,"seed":9,"logit_bias":{"8":-100,"0":1.5},
	"repetition_penalty":1.25,"presence_penalty":-2,"frequency_penalty":2,"prompt_ignore_length":6,"echo":true,
	"logprobs":true,"top_logprobs":3,"stop":["a","b"],"stop_token_ids":[4],"ignore_eos":true,"include_stop_str_in_output":true,
	"skip_special_tokens":false,"spaces_between_special_tokens":false,"user":"u","conversation_params":{"conversation_id":"c"},
	"stream":true,"stream_options":{"continuous_usage_stats":true},"disaggregated_params":` + everyParam)

func TestEveryChatFieldIsRead(t *testing.T) {
	want := &Request{
		Endpoint: Chat, Prompts: []Prompt{{Field: "prompt_token_ids_b64", IDs: []int32{1, 15043, 3186}}},
		AddSpecialTokens: true, KeepLastTokens: 11, CacheSalt: "s",
		Conversation: Conversation{
			Messages: []byte(`[{"role":"user","content":"hi"}]`), Tools: []byte(`[{"function":{"name":"f","strict":true,"parameters":{}}}]`),
			Documents: []byte(`[{"z":"1"}]`), TemplateArguments: []byte(`{"z":1.0,"a":1}`), Template: "t", ReasoningEffort: "low",
		},
		ToolUse: ToolUse{Functions: []Function{{"tools[0].function", "f", []byte(`{}`), true}}, Choice: ToolChoiceNamed, Named: "f", SingleCall: true},
		Choices: 2, Drawn: 2, MaxTokens: 5, MinTokens: 4, Priority: 1,
		Sampling: Sampling{
			Temperature: 0.5, TopK: 7, TopP: 0.25, TopPMin: 0.125, MinP: 0.75, Seed: new(uint64(9)), Bias: []Bias{{8, -100}, {0, 1.5}},
			RepetitionPenalty: 1.25, PresencePenalty: -2, FrequencyPenalty: 2, PromptIgnoreLength: 6,
		},
		Stop: []string{"a", "b"}, StopTokenIDs: []int32{4}, IgnoreEOS: true, IncludeStop: true, Detokenize: true,
		Echo: true, LogProbs: true, Alternatives: 3,
		Streaming: Streaming{Enabled: true, IncludeUsage: true, ContinuousUsage: true, hasOptions: true},
		Disaggregated: Disaggregated{
			Type: GenerationOnly, GenerationFirst: true, RequestID: math.MaxInt64, ContextID: 1, OpaqueState: []byte{0, 1, 2}, Endpoint: "a",
			FirstTokens: []int32{3}, ContextUsage: new(NewUsage(2, 1, 1)), PackIDs: true, Raw: everyParam,
		},
	}
	if got := mustParse(t, Chat, everyChatField); !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}

func TestPromptForms(t *testing.T) {
	for prompt, want := range map[string]string{
		`"a"`: "[{prompt [] a}]", `["a"]`: "[{prompt[0] [] a}]", `[7]`: "[{prompt [7] }]",
		`[[1,2],[3]]`: "[{prompt[0] [1 2] } {prompt[1] [3] }]", `["a",[3]]`: "[{prompt[0] [] a} {prompt[1] [3] }]",
	} {
		if got := fmt.Sprint(mustParse(t, Completions, `{"model":"m","prompt":`+prompt+`}`).Prompts); got != want {
			t.Errorf("prompt %s reads as %q, want %q", prompt, got, want)
		}
	}
}

func TestIDsReadTheSameHoweverTheyAreSpelled(t *testing.T) {
	for _, list := range []string{"[0,12,2147483647]", "[0, 12, 2147483647]", "[ 0 ,12,\n2147483647 ]", "[0.0,1.2e1,2147483647]"} {
		if got := fmt.Sprint(mustParse(t, Completions, `{"model":"m","prompt":`+list+`}`).Prompts[0].IDs); got != "[0 12 2147483647]" {
			t.Errorf("%s reads as %s", list, got)
		}
	}
	for list, want := range map[string]string{"[7]": "[7]", "[0, 12,151643]": "[0 12 151643]", "[]": "[]", "[ ]": "[]", "[1 ]": "[]", "[-1]": "[]", "[4294967297]": "[]", "[1,[2]]": "[]"} {
		if got := fmt.Sprint(plainIDs(list)); got != want {
			t.Errorf("%s is plainly %s, want %s", list, got, want)
		}
	}
}

func TestPackedIDsOfAnyLengthReadBack(t *testing.T) {
	for _, length := range []int{1, 2, 767, 768, 769, 2000} {
		ids := make([]int32, length)
		for i := range ids {
			ids[i] = int32(i * 7919)
		}
		packed := PackIDs(ids)
		for _, text := range []string{packed, strings.ReplaceAll(packed, "/", `\/`) + `\n`} {
			if got := mustParse(t, Chat, chat(`,"prompt_token_ids_b64":"`+text+`"`)).Prompts[0].IDs; !reflect.DeepEqual(got, ids) {
				t.Errorf("%d ids read back as %d, or as others", length, len(got))
			}
		}
	}
}

func TestSeedKeepsAll64Bits(t *testing.T) {
	for text, want := range map[string]uint64{"0": 0, "-1": math.MaxUint64, "18446744073709551615": math.MaxUint64, "9007199254740993": 1<<53 + 1} {
		if got := *mustParse(t, Completions, completion(`,"seed":`+text)).Seed; got != want {
			t.Errorf("seed %s reads as %d", text, got)
		}
	}
}

func TestNeutralValuesChangeNothing(t *testing.T) {
	spelledOut := chat(`,"n":1,"presence_penalty":0.0,"frequency_penalty":0,"repetition_penalty":1.0,"logit_bias":{ },"tools":[],
		"tool_choice":"auto","parallel_tool_calls":true,"response_format":{ "type": "text" },"echo":false,"lora_request":null,"seed":null,"stream_options":null`)
	if got, want := mustParse(t, Chat, spelledOut), mustParse(t, Chat, chat("")); !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func nested(depth int) string { return strings.Repeat("[", depth) + strings.Repeat("]", depth) }

var refusals = []struct {
	endpoint          Endpoint
	body, param, says string
}{
	{Completions, ``, "", "must be a JSON object"},
	{Completions, `[]`, "", "must be a JSON object"},
	{Completions, `{`, "", "not valid JSON"},
	{Completions, completion("") + "{}", "", "goes on after"},
	{Completions, `{"model":"m","prompt":"` + "\xff" + `"}`, "prompt", "UTF-8"},
	{Completions, completion(`,"prompt":"b"`), "prompt", "twice"},
	{Completions, completion(`,"pr\u006fmpt":"b"`), "prompt", "twice"},
	{Chat, `{"model":"m","messages":[{"role":"a","role":"b"}]}`, "messages[0].role", "twice"},
	{Completions, `{"prompt":"a"}`, "model", "required"},
	{Completions, `{"model":"m","prompt":null}`, "prompt", "required"},
	{Chat, `{"model":"m"}`, "messages", "required"},
	{Chat, `{"model":"m","messages":"hi"}`, "messages", "a list"},
	{Completions, `{"model":"m","prompt":[]}`, "prompt", "empty"},
	{Completions, `{"model":"m","prompt":5}`, "prompt", "a string, a list"},
	{Completions, `{"model":"m","prompt":["a",1]}`, "prompt[1]", "a string or"},
	{Completions, `{"model":"m","prompt":[[1],[]]}`, "prompt[1]", "empty"},
	{Completions, `{"model":"m","prompt":[[1],[2,"a"]]}`, "prompt[1][1]", "token id"},
	{Completions, `{"model":"m","prompt":["a"` + strings.Repeat(`,"a"`, MaxSequences) + `]}`, "prompt", "limit of 1024"},
	{Completions, `{"model":"m","best_of":128,"prompt":["a"` + strings.Repeat(`,"a"`, 8) + `]}`, "prompt", "limit of 1024"},
	{Completions, `{"model":"m","prompt":["a","b"],"disaggregated_params":{"request_type":"context_only"}}`, "prompt", "one prompt"},
	{Completions, `{"model":"m","prompt":[1,-2]}`, "prompt[1]", "token id"},
	{Completions, `{"model":"m","prompt":[4294967297]}`, "prompt[0]", "token id"},
	{Completions, completion(`,"max_token":null`), "max_token", "not a known field: did you mean max_tokens?"},
	{Completions, completion(`,"top_logprobs":1`), "top_logprobs", "not a known field"},
	{Completions, completion(`,"max_tokens":0`), "max_tokens", "from 1"},
	{Completions, completion(`,"max_tokens":1.5`), "max_tokens", "integer"},
	{Completions, completion(`,"max_tokens":"5"`), "max_tokens", "integer"},
	{Completions, completion(`,"temperature":-1`), "temperature", "from 0"},
	{Completions, completion(`,"temperature":1e999`), "temperature", "from 0"},
	{Completions, completion(`,"top_p":0`), "top_p", "above 0"},
	{Completions, completion(`,"top_p":1e-60`), "top_p", "above 0"},
	{Completions, completion(`,"top_k":-1`), "top_k", "from 0"},
	{Completions, completion(`,"seed":18446744073709551616`), "seed", "64-bit"},
	{Completions, completion(`,"logprobs":21`), "logprobs", "to 20"},
	{Completions, completion(`,"logprobs":true`), "logprobs", "integer"},
	{Completions, completion(`,"stop":["a",""]`), "stop[1]", "1 to 4096 bytes"},
	{Completions, completion(`,"stop":["a"` + strings.Repeat(`,"a"`, MaxStopStrings) + `]`), "stop", "limit of 256"},
	{Completions, completion(`,"stop_token_ids":[1` + strings.Repeat(`,1`, MaxStopTokens) + `]`), "stop_token_ids", "limit is 1024"},
	{Completions, completion(`,"stream":1`), "stream", "true or false"},
	{Completions, completion(`,"stream_options":{}`), "stream_options", "needs stream"},
	{Completions, completion(`,"stream":true,"stream_options":{"usage":true}`), "stream_options.usage", "not a known field"},
	{Completions, completion(`,"n":129`), "n", "1 to 128"},
	{Completions, completion(`,"n":3,"best_of":2`), "best_of", "at least n"},
	{Completions, completion(`,"best_of":2,"stream":true`), "best_of", "in a stream"},
	{Completions, completion(`,"min_tokens":3,"max_tokens":2`), "min_tokens", "at most max_tokens"},
	{Completions, completion(`,"min_tokens":1,"max_tokens":0,"echo":true`), "min_tokens", "at most max_tokens"},
	{Completions, completion(`,"logit_bias":{"01":1}`), "logit_bias.01", "plain digits"},
	{Completions, completion(`,"logit_bias":{"-1":1}`), "logit_bias.-1", "plain digits"},
	{Completions, completion(`,"logit_bias":{"1":101}`), "logit_bias.1", "-100 to 100"},
	{Completions, completion(`,"logit_bias":[]`), "logit_bias", "an object"},
	{Completions, completion(`,"cache_salt":" "`), "cache_salt", "not empty"},
	{Completions, completion(`,"conversation_params":{}`), "conversation_params.conversation_id", "required"},
	{Completions, completion(`,"suffix":"a"`), "suffix", "not supported"},
	{Completions, completion(`,"use_beam_search":true`), "use_beam_search", "not supported"},
	{Completions, completion(`,"lora_request":{}`), "lora_request", "not supported"},
	{Chat, chat(`,"max_tokens":0,"echo":true`), "max_tokens", "from 1"},
	{Chat, chat(`,"tools":[{"type":"function"}]`), "tools[0].function", "missing"},
	{Chat, chat(`,"tools":[{"function":{}}]`), "tools[0].function.name", "missing"},
	{Chat, chat(`,"tool_choice":"required"`), "tool_choice", "there are no tools"},
	{Chat, chat(`,"tool_choice":"any"`), "tool_choice", `"required"`},
	{Chat, chat(`,"tool_choice":{"type":"allowed_tools"}`), "tool_choice", `"required"`},
	{Chat, chat(`,"tool_choice":{"type":"function"}`), "tool_choice.function.name", "required"},
	{Chat, chat(`,"tools":[{"function":{"name":"f"}}],"tool_choice":{"function":{"name":"g"}}`), "tool_choice.function.name", "not among the tools"},
	{Chat, chat(`,"tools":[{"function":{"name":"f"}},{"function":{"name":"f"}}]`), "tools[1].function.name", "its own name"},
	{Chat, chat(`,"tools":[{"function":{"name":"a b"}}]`), "tools[0].function.name", "letters, digits"},
	{Chat, chat(`,"tools":[{"function":{"name":"f","strict":1}}]`), "tools[0].function.strict", "true or false"},
	{Chat, chat(`,"tools":[{"function":{"name":"f","parameters":"{}"}}]`), "tools[0].function.parameters", "an object"},
	{Chat, chat(`,"reasoning_effort":"some"`), "reasoning_effort", "low, medium"},
	{Chat, chat(`,"documents":["a"]`), "documents[0]", "an object"},
	{Chat, chat(`,"prompt_token_ids_b64":"AAEC"`), "prompt_token_ids_b64", "int32"},
	{Chat, chat(`,"disaggregated_params":{"request_type":"context_only","disagg_id":0}`), "disaggregated_params.disagg_id", "from 1"},
	{Chat, chat(`,"disaggregated_params":{"request_type":"context_only","disagg_request_id":1,"disagg_id":2}`), "disaggregated_params.disagg_id", "differ"},
	{Chat, chat(`,"disaggregated_params":{"request_type":"generation_only","ctx_dp_rank":1}`), "disaggregated_params.ctx_dp_rank", "set it to 0"},
	{Chat, `{"model":"m","prompt_token_ids":[1],"messages":[{"role":"user","content":[{"type":"image_url"}]}]}`, "messages[0].content[0].type", "images"},
	{Chat, chat(`,"continue_final_message":true`), ContinueField, "assistant's"},
	{Chat, chat(`,"continue_final_message":true,"add_generation_prompt":true`), ContinueField, "begins a new one"},
	{Chat, `{"model":"m","continue_final_message":true,"messages":[{"role":"assistant","tool_calls":[{}]}]}`, ContinueField, "calls tools"},
	{Chat, chat(`,"top_logprobs":2`), "top_logprobs", "needs logprobs"},
	{Chat, chat(`,"max_tokens":2,"max_completion_tokens":3`), "max_completion_tokens", "differ"},
	{Chat, chat(`,"disaggregated_params":{}`), "disaggregated_params.request_type", "required"},
	{Chat, chat(`,"disaggregated_params":{"request_type":"both"}`), "disaggregated_params.request_type", "context_only"},
	{Chat, chat(`,"disaggregated_params":{"request_type":"generation_only","encoded_opaque_state":"*"}`), OpaqueStateField, "base64"},
	{Chat, chat(`,"disaggregated_params":{"request_type":"context_only","schedule_style":2}`), "disaggregated_params.schedule_style", "0 to 1"},
	{Chat, chat(`,"disaggregated_params":{"request_type":"context_only"},"stream":true`), "stream", "must be false"},
}

func TestRefusalsNameTheField(t *testing.T) {
	for _, c := range refusals {
		_, err := ParseRequest(c.endpoint, []byte(c.body))
		e, ok := errors.AsType[*Error](err)
		if !ok || e.Status != http.StatusBadRequest || e.Param != c.param || !strings.HasPrefix(e.Message, c.param) || !strings.Contains(e.Message, c.says) {
			t.Errorf("%.100s: got %#v, want a 400 about %q that says %q", c.body, err, c.param, c.says)
		}
	}
}

func TestDepthLimit(t *testing.T) {
	if err := CheckJSON([]byte(`{"a":` + nested(MaxDepth-1) + `}`)); err != nil {
		t.Errorf("at the limit: %v", err)
	}
	for _, depth := range []int{MaxDepth, 1 << 20} {
		err := CheckJSON([]byte(`{"a":` + nested(depth) + `}`))
		if err == nil || !strings.HasPrefix(err.Error(), "a[0]") || !strings.Contains(err.Error(), "limit of 128") {
			t.Errorf("depth %d: %v", depth+1, err)
		}
	}
}

func FuzzParseRequest(f *testing.F) {
	for _, c := range refusals {
		f.Add(c.endpoint == Chat, []byte(c.body))
	}
	f.Add(false, []byte(`{"model":"m","prompt":[[1,2]],"stop":"a","logprobs":2,"top_p":0.5,"stream":true,"stream_options":{}}`))
	f.Add(false, []byte(`{"model":"m","prompt":["a",[1]],"n":2,"best_of":3,"echo":true,"max_tokens":0}`))
	f.Add(true, []byte(everyChatField))
	f.Fuzz(func(t *testing.T, isChat bool, body []byte) {
		endpoint := Completions
		if isChat {
			endpoint = Chat
		}
		SalvageDisaggregated(body) // it is given any body, and must not panic
		r, err := ParseRequest(endpoint, body)
		if err != nil {
			if e, ok := errors.AsType[*Error](err); !ok || e.Status != http.StatusBadRequest || len(e.Message) > 500 {
				t.Fatalf("not a short 400: %#v", err)
			}
			return
		}
		if !json.Valid(body) {
			t.Fatal("accepted what encoding/json refuses")
		}
		checkAccepted(t, r, body)
	})
}

func TestWhatChangesNoAnswerIsAccepted(t *testing.T) {
	const chat = `{"model":"m","messages":[{"role":"user","content":"hi"}],`
	for members, accepted := range map[string]bool{
		`"metadata":{"a":"b"},"prompt_cache_key":"k","safety_identifier":"s"`:             true,
		`"disaggregated_params":{"request_type":"context_only","remote_tail_start":null}`: true,
		`"disaggregated_params":{"request_type":"context_only","remote_tail_start":3}`:    false,
	} {
		if _, err := ParseRequest(Chat, []byte(chat+members+"}")); (err == nil) != accepted {
			t.Errorf("%s: got error %v", members, err)
		}
	}
}
