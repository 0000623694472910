package dialect_test

import (
	"bytes"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"

	"baton/internal/api"
	"baton/internal/router/dialect"
	"baton/internal/router/dialect/sglang"
	"baton/internal/router/dialect/trtllm"
	"baton/internal/router/dialect/vllm"
)

const (
	ticket     = `{"remote_block_ids":[[7, 8]], "remote_port":9007199254740993,"later":1.0}`
	heldAnswer = `{"prompt_token_ids":[1,2],"usage":{"prompt_tokens":2},"kv_transfer_params":` + ticket + `,
	"choices":[{"finish_reason":"length","disaggregated_params":{"ctx_request_id":9007199254740993,"later":null}}]}`
)

var (
	dialects = []dialect.Dialect{trtllm.Dialect{}, vllm.Dialect{}, sglang.Dialect{}}
	id       = dialect.ID{Number: 7, Name: "seven"}
	peer     = dialect.Peer{Address: "[::1]:80", Profile: dialect.Profile{BootstrapPort: 8998}}
)

func prepare(d dialect.Dialect, endpoint api.Endpoint, body string) (*dialect.Request, error) {
	r, err := dialect.ParseRequest(d.Rules(), endpoint, nil, []byte(body))
	if err != nil {
		return nil, err
	}
	return r, d.Prepare(r, true)
}

func mustPrepare(t testing.TB, d dialect.Dialect, endpoint api.Endpoint, body string) *dialect.Request {
	t.Helper()
	r, err := prepare(d, endpoint, body)
	if err != nil {
		t.Fatalf("%s: %v", body, err)
	}
	return r
}

func expectJSON(t *testing.T, got []byte, err error, want string) {
	t.Helper()
	if err != nil || string(got) != want {
		t.Errorf("got  %s, %v\nwant %s", got, err, want)
	}
}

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

// However a client spells its body, each leg differs from it only in the members that the router
// owns, and has none of the client's hand-over fields.
func FuzzBodies(f *testing.F) {
	f.Add(`{}`)
	f.Add(" {\n\"stream\" : true , \"tools\":{\"zone\":1.0,\"amount\":1e400} } ")
	f.Add(`{"disaggregated\u005fparams":{"encoded_opaque_state":"decoy"},"str\u0065am":true,"stream_options":{}}`)
	f.Add(`{"a":{"stream":true},"prompt_token_ids":null,"b":"\"stream\":","bootstrap_h\u006fst":"decoy","kv_transfer_params":"decoy"}`)
	f.Add(`{"conversation_params":{"conversation_id":"a"} , "prompt_token_ids_b64":"AQAAAA==","n":2,"seed":1,"min_tokens":4}`)
	handOver := []string{"disaggregated_params", "kv_transfer_params", "bootstrap_host", "bootstrap_port", "bootstrap_room", "routed_dp_rank", "conversation_params"}
	edited := strings.Fields(`stream stream_options prompt_token_ids prompt_token_ids_b64 max_tokens max_completion_tokens min_tokens n best_of seed
		rid vllm_xargs ec_transfer_params data_parallel_rank disagg_prefill_dp_rank decode_tp_size encoder_urls encoder_handoff http_worker_ipc
		request_id kv_hints kv_cache_report_mode`)
	f.Fuzz(func(t *testing.T, body string) {
		for _, d := range dialects {
			r, err := prepare(d, api.Chat, body)
			if err != nil {
				continue
			}
			a := d.Begin(r.Part(r.Parts()-1), id)
			whole, first := a.WholeCall(peer), a.ContextCall(peer, false)
			_, _ = a.TakeAnswer([]byte(heldAnswer)) // SGLang's calls do not depend on it
			second, err := a.GenerationCall(peer)
			if err != nil {
				t.Fatal(err)
			}
			for _, name := range handOver {
				if _, kept := members(t, whole.Body.Bytes())[name]; kept {
					t.Fatalf("%s is in %s", name, whole.Body.Bytes())
				}
			}
			for _, call := range []dialect.Call{whole, first, second} {
				got, want := members(t, call.Body.Bytes()), members(t, []byte(body))
				for _, each := range []map[string]string{got, want} {
					maps.DeleteFunc(each, func(name, _ string) bool {
						return slices.Contains(handOver, name) || slices.Contains(edited, name) || strings.HasPrefix(name, "bootstrap_")
					})
				}
				if !maps.Equal(got, want) {
					t.Fatalf("%T made %s", d, call.Body.Bytes())
				}
			}
		}
	})
}

// Whatever a worker answers, the router makes valid JSON of it or nothing.
func FuzzAnswers(f *testing.F) {
	f.Add([]byte(heldAnswer))
	f.Add([]byte(`{"id":"c","choices":[{"index":0,"message":{"role":"assistant","content":"a"},"finish_reason":"stop"}],"usage":{"prompt_tokens":1,"completion_tokens":1}}`))
	f.Add([]byte(`{"disaggregated_params":{"ctx_info_endpoint":["a"]},"choices":[1,[],{"index":"a","logprobs":{"tokens":["a","b"]}}]}`))
	f.Add([]byte(`[{"meta_info":{"input_token_logprobs":[[null,1,null]]}},2]`))
	f.Fuzz(func(t *testing.T, body []byte) {
		check := func(made []byte, err error) {
			if err == nil && made != nil && dialect.CheckAnswer(made) != nil {
				t.Fatalf("made %s", made)
			}
		}
		if e := dialect.ErrorIn(body); e != nil && e.Status != 0 && e.Status/100 != 4 && e.Status/100 != 5 {
			t.Fatalf("an error with the status %d", e.Status)
		}
		for _, d := range dialects {
			r := mustPrepare(t, d, api.Completions, `{"prompt":["a","b"],"n":2,"logprobs":1}`)
			merger := dialect.NewMerger(r)
			check(merger.Chunk(1, body))
			check(merger.UsageChunk())
			scored := mustPrepare(t, d, api.Completions, `{"prompt":"a","echo":true,"logprobs":1}`)
			for _, together := range []bool{false, true} {
				a, from := d.Begin(scored.Part(0), id), peer
				from.Profile = d.ParseInfo(body)
				a.ContextCall(from, together)
				outcome, err := a.TakeAnswer(body)
				if err != nil {
					continue
				}
				check(a.Amend(body))
				if outcome.Whole == nil {
					call, err := a.GenerationCall(dialect.Peer{Profile: dialect.Profile{Old: !together}})
					check(call.Body.Bytes(), err)
					continue
				}
				chunks, err := dialect.Chunks(outcome.Whole, api.Chat, api.Streaming{IncludeUsage: true, ContinuousUsage: true})
				for _, chunk := range chunks {
					check(chunk, err)
				}
			}
		}
	})
}

// Two clients may choose one id. The engines would take it as the name of a request, or of a stored response.
func TestK2_AClientNamesNoRequestToAnEngine(t *testing.T) {
	for d, body := range map[dialect.Dialect]string{vllm.Dialect{}: `{"request_id":"a"}`, sglang.Dialect{}: `{"request_id":"a","rid":"a"}`} {
		r, err := dialect.ParseRequest(d.Rules(), "/v1/responses", nil, []byte(body))
		expectJSON(t, r.Body.Bytes(), err, `{}`)
	}
}

func TestAClientGivesAWorkersCacheNoOrders(t *testing.T) {
	for _, d := range dialects {
		r := mustPrepare(t, d, api.Chat, `{"kv_hints":{"actions":[]},"vllm_xargs":{"kv_cache_report_mode":"full","own":1}}`)
		expectJSON(t, r.Body.Bytes(), nil, `{"vllm_xargs":{"own":1}}`)
	}
}

// Taking fields out costs the square of their number, and a body has room for two million.
func TestTooManyFieldsAreRefused(t *testing.T) {
	object := func(count int) string {
		fields := make([]string, count)
		for i := range fields {
			fields[i] = fmt.Sprintf(`"bootstrap_%d":0`, i)
		}
		return "{" + strings.Join(fields, ",") + "}"
	}
	expectJSON(t, mustPrepare(t, vllm.Dialect{}, api.Chat, object(api.MaxMembers)).Body.Bytes(), nil, `{}`)
	for named, body := range map[string]string{"the request body": object(api.MaxMembers + 1), "vllm_xargs": `{"vllm_xargs":` + object(api.MaxMembers+1) + `}`} {
		if _, err := prepare(vllm.Dialect{}, api.Chat, body); err == nil || !strings.HasPrefix(err.Error(), named) || !strings.Contains(err.Error(), "limit of 1024") {
			t.Errorf("%s: got %v", named, err)
		}
	}
}

func TestAWorkerThatHasTheIDsGetsMessagesOnlyIfItNeedsThem(t *testing.T) {
	const messages = `[{"role":"user","content":"Hi"}]`
	for _, c := range []struct {
		suffice    bool
		echo, want string
	}{{true, "false", "[]"}, {true, "true", messages}, {false, "false", messages}} {
		d := trtllm.Dialect{}
		a := d.Begin(mustPrepare(t, d, api.Chat, `{"messages":`+messages+`,"echo":`+c.echo+`}`).Part(0), id)
		a.ContextCall(peer, false)
		if _, err := a.TakeAnswer([]byte(heldAnswer)); err != nil {
			t.Fatal(err)
		}
		call, err := a.GenerationCall(dialect.Peer{IDsSuffice: c.suffice})
		expectJSON(t, call.Body.Raw("messages"), err, c.want)
	}
}

func TestALongPromptIsNeverCopied(t *testing.T) {
	body := []byte(`{"stream":true,"messages":[{"content":"` + strings.Repeat("a", 1<<16) + `"}],"bootstrap_host":"a"}`)
	for _, d := range dialects {
		r, err := dialect.ParseRequest(d.Rules(), api.Chat, nil, body)
		if err != nil || d.Prepare(r, true) != nil {
			t.Fatal(err)
		}
		pieces := d.Begin(r.Part(0), id).ContextCall(peer, false).Body.Pieces()
		if !slices.ContainsFunc(pieces, func(piece []byte) bool { return &piece[0] == &body[bytes.IndexByte(body, '[')] }) {
			t.Errorf("%T copied the messages", d)
		}
	}
}

func TestTheConversationIsTheBodysOrTheFirstHeaders(t *testing.T) {
	header := http.Header{}
	conversation := func(body string) string {
		r, err := dialect.ParseRequest(trtllm.Dialect{}.Rules(), api.Chat, header, []byte(body))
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

func TestEachEngineKeepsItsOrderOfPriorities(t *testing.T) {
	for i, risingPriorities := range [][]string{{"0", "null", "1"}, {"1000", "1", "null", "-3"}, {"-1000", "null", "1", "2"}} {
		before := -1.0
		for _, priority := range risingPriorities {
			r := mustPrepare(t, dialects[i], api.Chat, `{"priority":`+priority+`}`)
			if r.Priority <= before || r.Priority > 1 {
				t.Errorf("%T: %s is %v, after %v", dialects[i], priority, r.Priority, before)
			}
			before = r.Priority
		}
	}
}

func TestSplitChoicesCountTheirPromptOnce(t *testing.T) {
	r := mustPrepare(t, vllm.Dialect{}, api.Completions, `{"prompt":["a","b"],"n":2,"seed":7}`)
	expectJSON(t, r.Part(3).Body.Bytes(), nil, `{"prompt":"b","n":1,"seed":8}`)
	merger := dialect.NewMerger(r)
	for _, part := range []int{3, 1, 0, 2} {
		cached := []string{"0", "16", "4", "16"}[part]
		answer := `{"id":"` + cached + `","choices":[{"index":0,"text":"` + "wxyz"[part:part+1] + `"}],"usage":{"prompt_tokens":20,"total_tokens":23,"completion_tokens":3,` +
			`"prompt_tokens_details":{"cached_tokens":` + cached + `},"completion_tokens_details":{"reasoning_tokens":2}}}`
		if err := merger.AddAnswer(part, []byte(answer)); err != nil {
			t.Fatal(err)
		}
	}
	got, err := merger.Answer()
	expectJSON(t, got, err, `{"id":"16","choices":[{"index":0,"text":"w"},{"index":1,"text":"x"},{"index":2,"text":"y"},{"index":3,"text":"z"}],`+
		`"usage":{"prompt_tokens":40,"total_tokens":52,"completion_tokens":12,"prompt_tokens_details":{"cached_tokens":4},"completion_tokens_details":{"reasoning_tokens":8}}}`)
}

func TestUnusableContextAnswers(t *testing.T) {
	for d, bodies := range map[dialect.Dialect][]string{
		trtllm.Dialect{}: {
			`{"choices":[]}`, `{"choices":[{"finish_reason":null}]}`, `{"choices":[{"finish_reason":"length"}]}`,
			`{"choices":[{"finish_reason":"not_finished","disaggregated_params":{"ctx_request_id":null}}]}`,
		},
		vllm.Dialect{}:   {`{"choices":[]}`, `{"choices":[{}],"kv_transfer_params":"a"}`},
		sglang.Dialect{}: {`{"choices":[{"finish_reason":"abort"}]}`, `[{},{"meta_info":{"finish_reason":{"type":"abort"}}}]`},
	} {
		for _, body := range append(bodies, ``, `[]`, `{"choices":[`) {
			a := d.Begin(mustPrepare(t, d, api.Completions, `{}`).Part(0), id)
			if _, err := a.TakeAnswer([]byte(body)); err == nil {
				t.Errorf("%T: %s passed", d, body)
			}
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
		if got := dialect.ParseError(400, []byte(body)); *got != want {
			t.Errorf("%s: got %#v", body, got)
		}
	}
}

func TestErrorsInEvents(t *testing.T) {
	for data, want := range map[string]*api.Error{
		`{"choices":[{"text":"error"}],"error":null}`:                         nil,
		`{"meta_info":{"finish_reason":{"type":"abort","status_code":null}}}`: nil,
		`{"error":"m"}`:                        {Message: "m"},
		`{"error":{"message":"m","code":400}}`: {Status: 400, Message: "m"},
		`{"meta_info":{"finish_reason":{"type":"abort","message":"m","status_code":503}}}`: {Status: 503, Message: "m"},
	} {
		if got := dialect.ErrorIn([]byte(data)); (got == nil) != (want == nil) || got != nil && *got != *want {
			t.Errorf("%s: got %#v", data, got)
		}
	}
}

func TestTensorRTLLMsInternalsStayFromTheClient(t *testing.T) {
	got, err := trtllm.Dialect{}.Begin(nil, id).Amend(
		[]byte(`{"prompt_token_ids":[1],"choices":[{"disaggregated_params":{},"text":"a"},{"text":"disaggregated_params","disaggregated_params":null}]}`))
	expectJSON(t, got, err, `{"choices":[{"text":"a"},{"text":"disaggregated_params"}]}`)
}

func expectInvalid(t *testing.T, d dialect.Dialect, endpoint api.Endpoint, body, field string) {
	t.Helper()
	_, err := prepare(d, endpoint, body)
	if e, ok := errors.AsType[*api.Error](err); !ok || e.Param != field {
		t.Errorf("%.80s: got %v, want an error about %s", body, err, field)
	}
}
