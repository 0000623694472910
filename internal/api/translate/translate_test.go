package translate

import (
	"encoding/json/jsontext"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"baton/internal/api"
)

// simulatedChat checks a request as a worker does, and answers with the outputs that a test gives it.
type simulatedChat struct {
	outputs []api.Output
	failure *api.Error // comes after the outputs
	body    string
}

func (c *simulatedChat) ServeHTTP(w http.ResponseWriter, received *http.Request) {
	to := api.NewResponder(w)
	body, _ := io.ReadAll(received.Body) // it is in memory
	c.body = string(body)
	r, err := api.ParseRequest(api.Chat, body)
	if err != nil {
		to.Fail(api.AsError(received.Context(), err))
		return
	}
	reply, usage := api.Reply{Endpoint: api.Chat, ID: "chatcmpl-1", Model: "m"}, api.NewUsage(10, 4, 5)
	usage.CompletionDetails.ReasoningTokens = 2
	chunks, whole := api.NewChunks(to, reply, r.Streaming), api.Output{}
	for _, out := range c.outputs {
		whole.Reasoning, whole.Text, whole.FinishReason, whole.StopReason = whole.Reasoning+out.Reasoning, whole.Text+out.Text, out.FinishReason, out.StopReason
		for _, call := range out.Calls {
			if call.ID != "" {
				whole.Calls = append(whole.Calls, call)
			} else {
				whole.Calls[call.Index].Arguments += call.Arguments
			}
		}
		if r.Streaming.Enabled {
			_, _ = chunks.Add(out, nil, usage), to.Flush() // the recorder does not fail
		}
	}
	switch {
	case c.failure != nil:
		to.Fail(c.failure)
	case !r.Streaming.Enabled:
		_ = to.Answer(reply.Answer([]api.Output{whole}, usage))
	case whole.FinishReason != "":
		_, _ = chunks.End(usage), to.Flush()
	}
}

type recorder struct{ *httptest.ResponseRecorder }

func (recorder) SetWriteDeadline(time.Time) error { return nil }

func (c *simulatedChat) post(path, body string) recorder {
	handler, w := Messages(c.ServeHTTP), recorder{httptest.NewRecorder()}
	if path == ResponsesPath {
		handler = Responses(c.ServeHTTP)
	}
	handler(w, httptest.NewRequest(http.MethodPost, path, strings.NewReader(body)))
	return w
}

// events returns a stream's events, and their names in a row.
func (w recorder) events(t *testing.T) (events []gjson.Result, names string) {
	t.Helper()
	for text := range strings.SplitSeq(strings.TrimSpace(w.Body.String()), "\n\n") {
		name, data, _ := strings.Cut(strings.TrimPrefix(text, "event: "), "\ndata: ")
		event := gjson.Parse(data)
		if number := event.Get("sequence_number"); event.Get("type").Str != name || number.Exists() && int(number.Num) != len(events) {
			t.Errorf("event %d is %s", len(events), text)
		}
		events, names = append(events, event), names+" "+strings.TrimPrefix(name, "response.")
	}
	return events, names[1:]
}

// expectJSON compares whatever the order of keys and the spacing.
func expectJSON(t *testing.T, got, want string) {
	t.Helper()
	a, b := jsontext.Value(got), jsontext.Value(want)
	if a.Canonicalize() != nil || b.Canonicalize() != nil || string(a) != string(b) {
		t.Errorf("got  %s\nwant %s", a, b)
	}
}

const (
	schema   = `{"type":"object","properties":{"z":{"type":"number"},"a":{"const":1.0}}}`
	wantChat = `"model":"m","max_tokens":9,"seed":3,"user":"u","parallel_tool_calls":false,"reasoning_effort":"low",
		"messages":[{"role":"system","content":"Be\nbrief"},{"role":"user","content":"Hi"},
			{"role":"assistant","content":"Well","reasoning_content":"Hm","tool_calls":[
				{"id":"c1","type":"function","function":{"name":"f","arguments":"{\"z\":1}"}},{"id":"c2","type":"function","function":{"name":"f","arguments":"{}"}}]},
			{"role":"tool","content":"one","tool_call_id":"c1"},{"role":"tool","content":"Error: two","tool_call_id":"c2"},{"role":"user","content":"And?"}],
		"tools":[{"type":"function","function":{"name":"f","description":"d","parameters":` + schema + `,"strict":true}}],
		"tool_choice":{"type":"function","function":{"name":"f"}},
		"response_format":{"type":"json_schema","json_schema":{"name":"answer","schema":` + schema + `}}`

	messagesRequest = `{"model":"m","max_tokens":9,"seed":3,"metadata":{"user_id":"u"},"stop_sequences":["x"],"container":null,
		"system":[{"type":"text","text":"x-anthropic-billing-header: cch=1f;"},{"type":"text","text":"Be"},{"type":"text","text":"brief","cache_control":{"type":"ephemeral"}}],
		"messages":[{"role":"user","content":"Hi"},
			{"role":"assistant","content":[{"type":"thinking","thinking":"Hm","signature":""},{"type":"text","text":"Well"},
				{"type":"tool_use","id":"c1","name":"f","input":{"z":1}},{"type":"tool_use","id":"c2","name":"f","input":{}}]},
			{"role":"user","content":[{"type":"tool_result","tool_use_id":"c1","content":"one"},
				{"type":"tool_result","tool_use_id":"c2","content":[{"type":"text","text":"two"}],"is_error":true},{"type":"text","text":"And?"}]}],
		"tools":[{"name":"f","description":"d","input_schema":` + schema + `,"strict":true}],
		"tool_choice":{"type":"tool","name":"f","disable_parallel_tool_use":true},"thinking":{"type":"enabled","budget_tokens":4},
		"output_config":{"effort":"low","format":{"type":"json_schema","schema":` + schema + `}}}`

	responsesRequest = `{"model":"m","max_output_tokens":9,"seed":3,"user":"u","client_metadata":{"a":"b"},"store":false,"instructions":"Be\nbrief","parallel_tool_calls":false,
		"input":[{"role":"user","content":[{"type":"input_text","text":"Hi"}]},
			{"type":"reasoning","id":"r","summary":[],"content":[{"type":"reasoning_text","text":"Hm"}]},
			{"type":"message","role":"assistant","status":"completed","content":[{"type":"output_text","text":"Well","annotations":[]}]},
			{"type":"function_call","call_id":"c1","name":"f","arguments":"{\"z\":1}"},{"type":"function_call","call_id":"c2","name":"f","arguments":"{}"},
			{"type":"function_call_output","call_id":"c1","output":"one"},{"type":"function_call_output","call_id":"c2","output":"Error: two"},
			{"role":"user","content":"And?"}],
		"tools":[{"type":"function","name":"f","description":"d","parameters":` + schema + `,"strict":true}],
		"tool_choice":{"type":"function","name":"f"},"reasoning":{"effort":"low"},"text":{"format":{"type":"json_schema","name":"answer","schema":` + schema + `}}}`
)

func TestBothAPIsBecomeTheSameChat(t *testing.T) {
	for _, c := range []struct{ path, request, more string }{
		{api.MessagesPath, messagesRequest, `,"stop":["x"],"thinking_token_budget":4,"chat_template_kwargs":{"enable_thinking":true,"thinking":true}`},
		{ResponsesPath, responsesRequest, ""},
	} {
		chat := &simulatedChat{}
		if w := chat.post(c.path, c.request); w.Code != http.StatusOK || strings.Count(chat.body, schema) != 2 {
			t.Errorf("%s: status %d, or a schema has lost its bytes: %s %s", c.path, w.Code, w.Body, chat.body)
		}
		expectJSON(t, chat.body, "{"+wantChat+c.more+"}")
	}
}

func prefilled(begun, more string) string {
	return fmt.Sprintf(`{"model":"m","max_tokens":9,"messages":[{"role":"user","content":"Hi"},{"role":"assistant","content":%q}]%s}`, begun, more)
}

func TestALastMessageOfTheAssistantsIsContinuedUnlessEmpty(t *testing.T) {
	chat := &simulatedChat{}
	for begun, want := range map[string]string{"Well,": `[["Hi","Well,"],true]`, "": `[["Hi"]]`} {
		chat.post(api.MessagesPath, prefilled(begun, ""))
		expectJSON(t, gjson.Get(chat.body, "[messages.#.content,continue_final_message]").Raw, want)
	}
	if w := chat.post(api.MessagesPath, prefilled("Well,", `,"thinking":{"type":"enabled","budget_tokens":4}`)); !strings.Contains(w.Body.String(), "thinking would have to come before") {
		t.Errorf("with thinking: %s", w.Body)
	}
}

func TestThinkingThatIsDisabledHasNoBudget(t *testing.T) {
	chat := &simulatedChat{}
	chat.post(api.MessagesPath, simple(api.MessagesPath, `,"thinking":{"type":"disabled"}`))
	expectJSON(t, gjson.Get(chat.body, "[thinking_token_budget,chat_template_kwargs.enable_thinking]").Raw, "[0,false]")
}

func TestATemplatesRefusalNamesTheClientsField(t *testing.T) {
	chat := &simulatedChat{failure: api.Errorf(http.StatusBadRequest, "reasoning_effort is wrong: leave it out")}
	got := chat.post(ResponsesPath, simple(ResponsesPath, `,"reasoning":{"effort":"low"}`)).Body.String()
	expectJSON(t, gjson.Get(got, "error.[param,message]").Raw, `["reasoning.effort","reasoning.effort is wrong: leave it out"]`)
}

// Joined by copying, these blocks would take gigabytes.
func TestAMessageMayHaveVeryManyBlocks(t *testing.T) {
	const blocks = 1 << 14
	text, chat := strings.Repeat("a", 64), &simulatedChat{}
	body := `{"model":"m","max_tokens":9,"messages":[{"role":"user","content":[` + strings.Repeat(`,{"type":"text","text":"`+text+`"}`, blocks)[1:] + `]}]}`
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	chat.post(api.MessagesPath, body)
	runtime.ReadMemStats(&after)
	if got, spent := strings.Count(chat.body, text), after.TotalAlloc-before.TotalAlloc; got != blocks || spent > 200*uint64(len(body)) {
		t.Errorf("%d blocks arrived, for %d bytes of memory", got, spent)
	}
}

// simple is the least request of an API, with more fields.
func simple(path, more string) string {
	if path == ResponsesPath {
		return `{"model":"m","input":"Hi"` + more + `}`
	}
	return `{"model":"m","max_tokens":9,"messages":[{"role":"user","content":"Hi"}]` + more + `}`
}

var agent = []api.Output{
	{Reasoning: "H"}, {Reasoning: "m", Text: "Well"},
	{Calls: []api.ToolCall{{ID: "c1", Name: "f", Arguments: `{"z"`}}},
	{Calls: []api.ToolCall{{Arguments: `:1}`}, {Index: 1, ID: "c2", Name: "g", Arguments: "{}"}}, FinishReason: "tool_calls"},
}

func TestMessagesReply(t *testing.T) {
	const usage = `{"input_tokens":6,"cache_read_input_tokens":4,"cache_creation_input_tokens":0,"output_tokens":5}`
	chat := &simulatedChat{outputs: agent}
	expectJSON(t, chat.post(api.MessagesPath, simple(api.MessagesPath, "")).Body.String(), `{"id":"msg_1","type":"message","role":"assistant","model":"m",
		"content":[{"type":"thinking","thinking":"Hm","signature":""},{"type":"text","text":"Well"},
			{"type":"tool_use","id":"c1","name":"f","input":{"z":1}},{"type":"tool_use","id":"c2","name":"g","input":{}}],
		"stop_reason":"tool_use","stop_sequence":null,"usage":`+usage+`}`)

	events, names := chat.post(api.MessagesPath, simple(api.MessagesPath, `,"stream":true`)).events(t)
	if want := "message_start start delta delta stop start delta stop start delta delta stop start delta stop message_delta message_stop"; strings.ReplaceAll(names, "content_block_", "") != want {
		t.Fatalf("got %s", names)
	}
	expectJSON(t, events[0].Get("message.usage.input_tokens").Raw, "6")
	expectJSON(t, events[8].Get("content_block").Raw, `{"type":"tool_use","id":"c1","name":"f","input":{}}`)
	expectJSON(t, events[10].Raw, `{"type":"content_block_delta","index":2,"delta":{"type":"input_json_delta","partial_json":":1}"}}`)
	expectJSON(t, events[15].Raw, `{"type":"message_delta","delta":{"stop_reason":"tool_use","stop_sequence":null},"usage":`+usage+`}`)

	for _, stream := range []bool{false, true} {
		if hidden := chat.post(api.MessagesPath, simple(api.MessagesPath, fmt.Sprintf(`,"stream":%v,"thinking":{"type":"adaptive","display":"omitted"}`, stream))); strings.Contains(hidden.Body.String(), `"H`) {
			t.Errorf("thinking is shown: %s", hidden.Body)
		}
	}
}

func TestResponsesReply(t *testing.T) {
	chat := &simulatedChat{outputs: agent}
	whole := chat.post(ResponsesPath, simple(ResponsesPath, `,"temperature":0.5`)).Body.String()
	expectJSON(t, gjson.Get(whole, "{id,status,temperature,store,output,usage}").Raw, `{"id":"resp_1","status":"completed","temperature":0.5,"store":false,"output":[
		{"type":"reasoning","id":"rs_1_0","status":"completed","summary":[],"content":[{"type":"reasoning_text","text":"Hm"}]},
		{"type":"message","id":"msg_1_1","status":"completed","role":"assistant","content":[{"type":"output_text","text":"Well","annotations":[],"logprobs":[]}]},
		{"type":"function_call","id":"fc_1_2","status":"completed","call_id":"c1","name":"f","arguments":"{\"z\":1}"},
		{"type":"function_call","id":"fc_1_3","status":"completed","call_id":"c2","name":"g","arguments":"{}"}],
		"usage":{"input_tokens":10,"input_tokens_details":{"cached_tokens":4,"cache_write_tokens":0},"output_tokens":5,"output_tokens_details":{"reasoning_tokens":2},"total_tokens":15}}`)

	events, names := chat.post(ResponsesPath, simple(ResponsesPath, `,"temperature":0.5,"stream":true`)).events(t)
	want := "created in_progress" +
		" output_item.added content_part.added reasoning_text.delta reasoning_text.delta reasoning_text.done content_part.done output_item.done" +
		" output_item.added content_part.added output_text.delta output_text.done content_part.done output_item.done" +
		" output_item.added .delta .delta .done output_item.done output_item.added .delta .done output_item.done completed"
	if strings.ReplaceAll(names, "function_call_arguments", "") != want {
		t.Fatalf("got %s", names)
	}
	expectJSON(t, events[len(events)-1].Get("response").Raw, whole)
}

func TestStopReasons(t *testing.T) {
	cut := api.Output{Text: "a", Calls: []api.ToolCall{{ID: "c", Name: "f", Arguments: `{"z`}}, FinishReason: "length"}
	for _, c := range []struct {
		out                 api.Output
		messages, responses string
	}{
		{api.Output{Text: "a", FinishReason: "stop", StopReason: 7}, `["end_turn",null,[]]`, `["completed",null,["completed"]]`},
		{api.Output{Text: "a", FinishReason: "stop", StopReason: "x"}, `["stop_sequence","x",[]]`, `["completed",null,["completed"]]`},
		{cut, `["max_tokens",null,[{}]]`, `["incomplete",{"reason":"max_output_tokens"},["completed","incomplete"]]`},
	} {
		chat := &simulatedChat{outputs: []api.Output{c.out}}
		expectJSON(t, gjson.Get(chat.post(api.MessagesPath, simple(api.MessagesPath, "")).Body.String(), "[stop_reason,stop_sequence,content.#.input]").Raw, c.messages)
		expectJSON(t, gjson.Get(chat.post(ResponsesPath, simple(ResponsesPath, "")).Body.String(), "[status,incomplete_details,output.#.status]").Raw, c.responses)
	}
}

func TestFailuresKeepEachAPIsShape(t *testing.T) {
	busy := &api.Error{Status: http.StatusTooManyRequests, Code: api.CodeQueueFull, Message: "busy"}
	for _, more := range []string{"", `,"stream":true`} {
		chat := &simulatedChat{failure: busy}
		messages, responses := chat.post(api.MessagesPath, simple(api.MessagesPath, more)), chat.post(ResponsesPath, simple(ResponsesPath, more))
		expectJSON(t, fmt.Sprintf("[%d,%s]", messages.Code, messages.Body), `[429,{"type":"error","error":{"type":"rate_limit_error","message":"busy"}}]`)
		expectJSON(t, fmt.Sprintf("[%d,%s]", responses.Code, gjson.Get(responses.Body.String(), "error.code").Raw), `[429,"`+api.CodeQueueFull+`"]`)
	}
	for _, failure := range []*api.Error{api.Errorf(http.StatusServiceUnavailable, "gone"), nil} { // or the stream just stops
		chat := &simulatedChat{outputs: agent[:2], failure: failure}
		events, names := chat.post(api.MessagesPath, simple(api.MessagesPath, `,"stream":true`)).events(t)
		if kind := events[len(events)-1].Get("error.type").Str; !strings.HasSuffix(names, "delta error") || (kind == "overloaded_error") != (failure != nil) {
			t.Errorf("got %s, of the type %s", names, kind)
		}
		events, names = chat.post(ResponsesPath, simple(ResponsesPath, `,"stream":true`)).events(t)
		if !strings.HasSuffix(names, "delta error failed") || events[len(events)-1].Get("response.output.1.status").Str != incomplete {
			t.Errorf("got %s, and last %s", names, events[len(events)-1].Raw)
		}
	}
}

func TestWhatCannotBeHonouredIsRefusedByName(t *testing.T) {
	turn := func(role, block string) string {
		return fmt.Sprintf(`{"model":"m","max_tokens":9,"messages":[{"role":%q,"content":[%s]}]}`, role, block)
	}
	for path, cases := range map[string]map[string]string{
		api.MessagesPath: {
			"max_tokens": `{"model":"m","messages":[]}`, "messages": `{"model":"m","max_tokens":9,"messages":[]}`,
			"messages[0].content[0].type":            turn("user", `{"type":"image","source":{}}`),
			"messages[0].content[0].content[0].type": turn("user", `{"type":"tool_result","tool_use_id":"c","content":[{"type":"document"}]}`),
			"messages[0]":                            turn("assistant", `{"type":"tool_use","id":"c","name":"f","input":{}}`),
			"messages[1]":                            prefilled("{", `,"output_config":{"format":{"type":"json_schema","schema":{}}}`),
			"mcp_servers":                            `,"mcp_servers":[]`, "stream": `,"stream":1`, "stop_sequences": `,"stop_sequences":7`,
			"thinking.budget_tokens": `,"thinking":{"type":"enabled","budget_tokens":"2"}`, "output_config.effort": `,"output_config":{"effort":"some"}`,
			"tools[0].type": `,"tools":[{"type":"web_search_20250305","name":"web_search"}]`, "tools[0].input_schema": `,"tools":[{"name":"f","input_schema":1}]`,
			"tool_choice.name": `,"tools":[{"name":"f","input_schema":{}}],"tool_choice":{"type":"tool","name":"g"}`,
		},
		ResponsesPath: {
			"input": `{"model":"m"}`, "input[0].type": `{"model":"m","input":[{"type":"item_reference","id":"a"}]}`,
			"input[0].content[0].type": `{"model":"m","input":[{"role":"user","content":[{"type":"input_image"}]}]}`,
			"previous_response_id":     `,"previous_response_id":"resp_1"`, "store": `,"store":true`, "background": `,"background":true`,
			"truncation": `,"truncation":"auto"`, "max_output_tokens": `,"max_output_tokens":-1`, "temperature": `,"temperature":"hot"`,
			"tools[0].type": `,"tools":[{"type":"web_search"}]`, "include[0]": `,"include":["message.output_text.logprobs"]`,
			"reasoning.summary": `,"reasoning":{"summary":"detailed"}`, "text.format.schema": `,"text":{"format":{"type":"json_schema","name":"n"}}`,
			"model": `,"model":"twice"`,
		},
	} {
		for field, body := range cases {
			if body[0] == ',' {
				body = simple(path, body)
			}
			w := new(simulatedChat).post(path, body)
			failure := gjson.Get(w.Body.String(), "error")
			if w.Code != http.StatusBadRequest || !strings.HasPrefix(failure.Get("message").Str, field+": ") || failure.Get("type").Str != "invalid_request_error" ||
				path == ResponsesPath && failure.Get("param").Str != field {
				t.Errorf("%s, %s: status %d, %s", path, field, w.Code, failure)
			}
		}
	}
}

func TestAMisspelledFieldGetsASuggestion(t *testing.T) {
	for _, path := range []string{api.MessagesPath, ResponsesPath} {
		if w := new(simulatedChat).post(path, simple(path, `,"temprature":1`)); !strings.Contains(w.Body.String(), "did you mean temperature?") {
			t.Errorf("%s: status %d, %s", path, w.Code, w.Body)
		}
	}
}

func FuzzRequest(f *testing.F) {
	f.Add(messagesRequest)
	f.Add(responsesRequest)
	f.Fuzz(func(t *testing.T, body string) {
		for _, path := range []string{api.MessagesPath, ResponsesPath} {
			if w := (&simulatedChat{outputs: agent}).post(path, body); w.Code != http.StatusOK && w.Code != http.StatusBadRequest {
				t.Errorf("%s: status %d, %s", path, w.Code, w.Body)
			}
		}
	})
}
