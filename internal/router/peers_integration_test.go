//go:build integration

package router

import (
	"bytes"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"baton/internal/api"
	"baton/internal/config"
	"baton/internal/router/dialect"
	"baton/internal/testproc"
)

func fromEnvironment(t *testing.T, variable string) string {
	t.Helper()
	value := os.Getenv(variable)
	if value == "" {
		t.Fatalf("%s is not set: run make integration", variable)
	}
	return value
}

type clientRequest struct {
	endpoint api.Endpoint
	body     string
}

// inBothForms has each request unstreamed and streamed. Their bodies come without the closing brace.
func inBothForms(requests ...clientRequest) (all []clientRequest) {
	for _, r := range requests {
		streams := `,"stream":true,"stream_options":{"include_usage":true}}`
		if r.endpoint == dialect.Generate {
			streams = `,"stream":true}`
		}
		all = append(all, clientRequest{r.endpoint, r.body + `}`}, clientRequest{r.endpoint, r.body + streams})
	}
	return all
}

const (
	hello = `{"model":"m","messages":[{"role":"user","content":"Hi"}]`
	tools = `"tools":[{"type":"function","function":{"name":"pay","parameters":{"type":"object","properties":{"zone":{},"amount":{}}}}}],"tool_choice":"auto"`
)

var (
	openAIRequests = inBothForms(
		clientRequest{api.Completions, `{"model":"m","prompt":"Hello there"`},
		clientRequest{api.Completions, `{"model":"m","prompt":"Hello","max_tokens":50,"min_tokens":5,"temperature":0.5,"seed":7,"stop":["a"],"logprobs":2`},
		clientRequest{api.Chat, hello},
		clientRequest{api.Chat, hello + `,"max_completion_tokens":20,"top_k":5,` + tools},
	)
	sglangRequests = inBothForms(
		clientRequest{api.Completions, `{"model":"m","prompt":["a","b"]`},
		clientRequest{dialect.Generate, `{"text":"Hello","sampling_params":{"max_new_tokens":8},"return_logprob":true`},
		clientRequest{dialect.Generate, `{"input_ids":[[1,2,3],[4,5]]`},
	)
)

// startPeer runs another project's router in front of a fleet.
func startPeer(t *testing.T, f *fleet, module string, flags ...string) running {
	port := testproc.QuietPort(t)
	flags = append([]string{
		"-m", module + ".launch_router", "--host", "127.0.0.1", "--port", port, "--prometheus-host", "127.0.0.1", "--prometheus-port", testproc.QuietPort(t),
		"--policy", "round_robin", "--worker-startup-check-interval", "1", "--log-level", "error",
	}, flags...)
	if len(f.context) == 0 {
		flags = append(flags, "--worker-urls", f.generation[0].URL)
	} else if flags = append(flags, "--decode", f.generation[0].URL, "--prefill", f.context[0].URL); f.dialect == config.DialectSGLang {
		flags = append(flags, strconv.Itoa(bootstrapPort))
	}
	testproc.StartCommand(t, exec.Command(fromEnvironment(t, "BATON_TEST_ROUTERS_PYTHON"), flags...))
	peer := running{t: t, url: "http://127.0.0.1:" + port}
	testproc.Until(t, module+" served", func() bool {
		response, err := http.Post(peer.url+string(api.Completions), "application/json", strings.NewReader(plain))
		return err == nil && response.Body.Close() == nil && response.StatusCode == http.StatusOK
	})
	return peer
}

// sent returns what each worker of a fleet got for a request.
func sent(r running, f *fleet, request clientRequest) (calls []call) {
	r.t.Helper()
	response, err := http.Post(r.url+string(request.endpoint), "application/json", strings.NewReader(request.body))
	if err != nil {
		r.t.Fatal(err)
	}
	defer func() { _ = response.Body.Close() }()
	if reply := r.rest(response); response.StatusCode != http.StatusOK {
		r.t.Fatalf("%s: got %d %s", request.body, response.StatusCode, reply)
	}
	for _, w := range append(f.context, f.generation...) {
		received := w.received()
		calls = append(calls, received[len(received)-1])
	}
	return calls
}

// meaning is a call's members in one spelling, with ids blanked. The peers parse a request and write it
// again, which spells out defaults; those are left out, and so are nulls.
func meaning(t *testing.T, c call, defaults string) string {
	var members map[string]jsontext.Value
	if err := json.Unmarshal([]byte(c.body), &members); err != nil {
		t.Fatal(err)
	}
	for name, value := range members {
		if string(value) == "null" || string(value) == gjson.Get(defaults, name).Raw {
			delete(members, name)
		}
	}
	if rooms := members["bootstrap_room"]; rooms != nil {
		members["bootstrap_room"] = fmt.Appendf(nil, `"%d of kind %c"`, len(gjson.ParseBytes(rooms).Array()), rooms.Kind())
	}
	if id := gjson.Get(c.body, "kv_transfer_params.remote_request_id"); id.Exists() {
		members["kv_transfer_params"] = bytes.Replace(members["kv_transfer_params"], []byte(id.Raw), []byte(`"id"`), 1)
	}
	written, err := json.Marshal(members)
	if err != nil || (*jsontext.Value)(&written).Canonicalize() != nil {
		t.Fatal(err)
	}
	return string(written) + c.header.Get("X-data-parallel-rank")
}

// For the same requests, each worker gets from Baton what it gets from its engine's own router, ids aside.
func TestWorkersGetWhatTheirOwnRoutersSend(t *testing.T) {
	// The engines' own defaults for the members that the peers add.
	const defaults = `{"stream":false,"echo":false,"logprobs":false,"no_stop_trim":false,"ignore_eos":false,"skip_special_tokens":true,
		"return_hidden_states":false,"continue_final_message":false,"separate_reasoning":true,"stream_reasoning":true,"add_generation_prompt":true,"include_reasoning":true,
		"return_logprob":false,"return_text_in_logprobs":false,"log_metrics":true,"background":false,"no_logs":false,"return_bytes":false,"return_entropy":false}`
	for _, c := range []struct {
		protocol
		contexts int
		module   string
		flags    []string
		more     []clientRequest
	}{
		{vllmProtocol, 1, "vllm_router", []string{"--vllm-pd-disaggregation"}, nil},
		{vllmProtocol, 0, "vllm_router", nil, inBothForms(clientRequest{api.Completions, `{"model":"m","prompt":["a","b"],"n":2`})},
		{sglangProtocol, 1, "sglang_router", []string{"--pd-disaggregation"}, sglangRequests},
		{sglangProtocol, 0, "sglang_router", nil, sglangRequests},
	} {
		t.Run(fmt.Sprintf("%s with %d context workers", c.module, c.contexts), func(t *testing.T) {
			t.Parallel()
			f := newFleet(t, c.protocol, c.contexts, 1)
			ours, theirs := f.start(), startPeer(t, f, c.module, c.flags...)
			for _, request := range append(c.more, openAIRequests...) {
				got, want := sent(ours, f, request), sent(theirs, f, request)
				for i := range got {
					expect(t, fmt.Sprintf("call %d for %s", i, request.body), meaning(t, got[i], defaults), meaning(t, want[i], defaults))
				}
				if c.protocol == vllmProtocol {
					for _, calls := range [][]call{got, want} {
						expect(t, "one id for both legs", calls[0].header.Get(api.RequestIDHeader), calls[len(calls)-1].header.Get(api.RequestIDHeader))
					}
				}
			}
		})
	}
}

// SGLang's own models take every call, and read from it each member as it was meant.
func TestSGLangsModelsTakeEveryCall(t *testing.T) {
	type recorded struct {
		Path api.Endpoint   `json:"path"`
		Body jsontext.Value `json:"body"`
	}
	var calls []recorded
	for _, contexts := range []int{1, 0} {
		f := newFleet(t, sglangProtocol, contexts, 1)
		r := f.start(withRanks(2, 3))
		split := inBothForms(clientRequest{api.Chat, hello + `,"n":2,"seed":1`})
		for _, request := range append(append(split, sglangRequests...), openAIRequests...) {
			for _, c := range sent(r, f, request) {
				calls = append(calls, recorded{request.endpoint, jsontext.Value(c.body)})
			}
		}
	}
	good := len(calls)
	calls = append(calls, recorded{api.Chat, jsontext.Value(hello + `,"bootstrap_rom":1}`)}, recorded{dialect.Generate, jsontext.Value(`{"text":"a","bootstrap_port":"a"}`)})
	input, err := json.Marshal(calls)
	if err != nil {
		t.Fatal(err)
	}
	check := exec.Command(fromEnvironment(t, "BATON_TEST_PYTHON"), "../../tools/engines/check_sglang.py", fromEnvironment(t, "BATON_TEST_SGLANG"))
	check.Stdin = bytes.NewReader(input)
	output, err := check.CombinedOutput()
	if !strings.HasSuffix(string(output), fmt.Sprintf("\n%d passed\n", good)) || strings.Count(string(output), "{'path'") != 2 || err != nil {
		t.Errorf("want all but the last two of %d calls to pass, got %v:\n%s", len(calls), err, output)
	}
}
