package dialect

import (
	"bytes"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"maps"
	"net/http"
	"testing"

	"baton/internal/api"
)

const heldAnswer = `{"prompt_token_ids":[1,2],"usage":{"prompt_tokens":2},
	"choices":[{"finish_reason":"length","disaggregated_params":{"ctx_request_id":9007199254740993,"later":null}}]}`

// members reads body with a parser that the code under test does not use.
func members(t *testing.T, body []byte) map[string]string {
	t.Helper()
	var raw map[string]jsontext.Value
	if err := json.Unmarshal(body, &raw); err != nil {
		t.Fatalf("%s: %v", body, err)
	}
	all := map[string]string{}
	for key, value := range raw {
		all[key] = string(value)
	}
	return all
}

// However a client spells its body, both legs differ from it only in the fields that the router owns.
func FuzzBodies(f *testing.F) {
	f.Add([]byte(`{}`))
	f.Add([]byte(" {\n\"stream\" : true , \"tools\":{\"zone\":1.0,\"amount\":1e400} } "))
	f.Add([]byte(`{"disaggregated\u005fparams":{"encoded_opaque_state":"AAEC"},"str\u0065am":true,"stream_options":{}}`))
	f.Add([]byte(`{"a":{"stream":true},"prompt_token_ids":null,"b":"\"stream\":"}`))
	f.Add([]byte(`{"conversation_params":{"conversation_id":"a"} , "prompt_token_ids_b64":"AQAAAA==","disaggregated_params":null}`))
	answer, err := ParseContextAnswer(Profile{}, []byte(heldAnswer))
	if err != nil {
		f.Fatal(err)
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		original := bytes.Clone(body)
		r, err := ParseRequest(api.Chat, nil, body)
		if err != nil {
			return
		}
		prompt, err := r.Prompt(0)
		if err != nil {
			t.Fatal(err)
		}
		check := func(edits map[string]string, leg []byte, err error) {
			want := members(t, original)
			maps.Copy(want, edits)
			delete(want, conversationField)
			maps.DeleteFunc(want, func(_, value string) bool { return value == "" })
			if err != nil || !maps.Equal(members(t, leg), want) {
				t.Fatalf("got %s, %v; want %v", leg, err, want)
			}
		}
		check(map[string]string{paramsField: ""}, prompt.Body(), nil)
		leg, err := prompt.ContextBody(Profile{}, 7, ContextFirst, false)
		check(map[string]string{
			"stream": "false", "stream_options": "null",
			paramsField: `{"request_type":"context_only","disagg_request_id":7,"schedule_style":0}`,
		}, leg, err)
		leg, err = prompt.GenerationBody(Profile{}, answer)
		check(map[string]string{
			promptIDsField: "[1,2]", packedIDsField: "",
			paramsField: `{"ctx_request_id":9007199254740993,"later":null,"request_type":"generation_only","schedule_style":0,"ctx_usage":{"prompt_tokens":2}}`,
		}, leg, err)
	})
}

// Whatever a worker answers, the router makes valid JSON of it or nothing.
func FuzzAnswers(f *testing.F) {
	f.Add([]byte(heldAnswer))
	f.Add([]byte(`{"id":"c","choices":[{"index":0,"message":{"role":"assistant","content":"a"},"finish_reason":"stop"}],"usage":{"prompt_tokens":1}}`))
	f.Add([]byte(`{"disaggregated_params":{"ctx_info_endpoint":["a"]},"choices":[1,[],{"index":"a"}]}`))
	list, err := ParseRequest(api.Completions, nil, []byte(`{"prompt":["a","b"]}`))
	if err != nil {
		f.Fatal(err)
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		check := func(made []byte, err error) {
			if err == nil && made != nil && !isObject(made) {
				t.Fatalf("made %s", made)
			}
		}
		prompt := &Prompt{endpoint: api.Chat, body: []byte("{}")}
		check(ForClient(body))
		check(NewMerger(list).Chunk(1, body))
		check(prompt.EarlyGenerationBody(ParseServerInfo(body), 7))
		answer, err := ParseContextAnswer(Profile{}, body)
		if err != nil {
			return
		}
		if !answer.Finished() {
			check(prompt.GenerationBody(Profile{Old: true}, answer))
			check(prompt.GenerationBody(Profile{}, answer))
			return
		}
		chunks, err := answer.Chunks(api.Chat, api.Streaming{IncludeUsage: true, ContinuousUsage: true})
		for _, chunk := range chunks {
			check(chunk, err)
		}
	})
}

func TestTheConversationIsTheBodysOrTheFirstHeaders(t *testing.T) {
	header := http.Header{}
	conversation := func(body string) string {
		r, err := ParseRequest(api.Chat, header, []byte(body))
		if err != nil {
			t.Fatal(err)
		}
		return r.Conversation
	}
	for _, name := range []string{"x-multi-turn-session-id", "x-session-affinity", "x-correlation-id", "x-session-id"} {
		header.Set(name, name)
		if got := conversation(`{"conversation_params":null}`); got != name {
			t.Errorf("got %q, want %q", got, name)
		}
	}
	if got := conversation(`{"conversation_params":{"conversation_id":"mine"}}`); got != "mine" {
		t.Errorf("got %q", got)
	}
}

func TestForClient(t *testing.T) {
	got, err := ForClient([]byte(`{"prompt_token_ids":[1],"choices":[{"disaggregated_params":{},"text":"a"},{"text":"disaggregated_params","disaggregated_params":null}]}`))
	if want := `{"choices":[{"text":"a"},{"text":"disaggregated_params"}]}`; err != nil || string(got) != want {
		t.Errorf("got %s, %v; want %s", got, err, want)
	}
}

func TestUnusableContextAnswers(t *testing.T) {
	for _, body := range []string{
		``, `[]`, `{"choices":[`, `{"choices":[]}`, `{"choices":[{"finish_reason":null}]}`,
		`{"choices":[{"finish_reason":"length"}]}`,
		`{"choices":[{"finish_reason":"not_finished","disaggregated_params":{"ctx_request_id":null}}]}`,
	} {
		if _, err := ParseContextAnswer(Profile{}, []byte(body)); err == nil {
			t.Errorf("%s passed", body)
		}
	}
}

func TestParseError(t *testing.T) {
	for body, want := range map[string]api.Error{
		`{"error":{"message":"m","type":"t","param":"p","code":"c"}}`:                       {Message: "m", Param: "p", Code: "c"},
		`{"object":"error","message":"m","type":"BadRequestError","param":null,"code":400}`: {Message: "m"},
		`{"error":"m"}`:    {Message: "m"},
		`{"detail":"m"}`:   {Message: "m"},
		`{"detail":["m"]}`: {Message: `{"detail":["m"]}`},
		"m\n":              {Message: "m"},
		"":                 {Message: "Bad Request"},
	} {
		want.Status = 400
		if got := ParseError(400, []byte(body)); *got != want {
			t.Errorf("%s: got %#v", body, got)
		}
	}
}
