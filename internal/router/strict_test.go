package router

import (
	"cmp"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/tidwall/gjson"

	"baton/internal/api"
	"baton/internal/config"
)

// revision is the closed schema of a simulated TensorRT-LLM worker.
type revision struct {
	name       string
	params     []string // of disaggregated_params
	serverInfo bool
}

func (r revision) with(name string, params ...string) revision {
	return revision{name, slices.Concat(r.params, params), true}
}

var (
	oldRevision = revision{name: "old", params: []string{"request_type", "first_gen_tokens", "ctx_request_id", "encoded_opaque_state", "draft_tokens"}}
	// earlyRevision has generation first, but not yet ctx_usage.
	earlyRevision    = oldRevision.with("early", "disagg_request_id", "ctx_dp_rank", "ctx_info_endpoint", "first_gen_log_probs", "first_gen_logits", "schedule_style")
	baselineRevision = earlyRevision.with("baseline", "ctx_usage")
	newRevision      = baselineRevision.with("new", "return_prompt_token_ids_b64")
)

const (
	strictKey      = "0123456789abcdef"
	strictEndpoint = "tcp://127.0.0.1:1" // only ever compared
	commonFields   = "model max_tokens stream stream_options ignore_eos n best_of use_beam_search lora_request disaggregated_params "
)

// strictWorker is a simulated TensorRT-LLM worker. It fails its test on anything that the real one would refuse.
type strictWorker struct {
	revision
	t       *testing.T
	address string
	key     string
	calls   chan call
	met     *meetings
}

// meetings lets a generation-first context leg wait until its generation leg has asked.
type meetings struct{ byID sync.Map }

func (m *meetings) of(id string) chan struct{} {
	meeting, _ := m.byID.LoadOrStore(id, make(chan struct{}))
	return meeting.(chan struct{})
}

func newStrictWorker(t *testing.T, r revision, key string, met *meetings) *strictWorker {
	s := &strictWorker{revision: r, t: t, key: key, calls: make(chan call, 100), met: met}
	mux := http.NewServeMux()
	mux.HandleFunc("GET /health", func(http.ResponseWriter, *http.Request) {})
	mux.HandleFunc("POST /v1/completions", s.generate)
	mux.HandleFunc("POST /v1/chat/completions", s.generate)
	if r.serverInfo {
		mux.Handle("GET /server_info", answering(http.StatusOK, `{"disaggregated_params":{"ctx_dp_rank":0,"ctx_info_endpoint":["`+strictEndpoint+`","tcp://127.0.0.1:2"]}}`))
	}
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	s.address = server.Listener.Addr().String()
	return s
}

func (s *strictWorker) generate(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body) // a cut body fails the check
	s.calls <- call{string(body), r.Header}
	isChat := r.URL.Path == string(api.Chat)
	if err := s.check(isChat, body, r.Header); err != nil {
		s.t.Errorf("the %s worker refuses %s: %v", s.name, body, err)
		answering(http.StatusBadRequest, `{"error":"refused"}`)(w, r)
		return
	}
	params := gjson.GetBytes(body, "disaggregated_params")
	early, meeting := params.Get("schedule_style").Int() == 1, s.met.of(params.Get("disagg_request_id").Raw)
	if params.Get("request_type").Str == "context_only" {
		if early {
			select {
			case <-meeting:
			case <-r.Context().Done():
			}
		}
		write(w, s.contextAnswer(isChat, params))
		return
	}
	if early {
		close(meeting)
	}
	if gjson.GetBytes(body, "stream").Bool() {
		write(w, `data: {"id":"g","choices":[{"index":0,"text":"! I am","finish_reason":"length"}],"usage":null}`+"\n\n"+done)
	} else {
		write(w, `{"id":"g","prompt_token_ids":null,"choices":[{"index":0,"text":"! I am","disaggregated_params":`+cmp.Or(params.Raw, "null")+`}],"usage":`+usage+`}`)
	}
}

// contextAnswer lists every parameter that the revision knows, nulls included.
func (s *strictWorker) contextAnswer(isChat bool, asked gjson.Result) string {
	values := map[string]string{
		"request_type": `"context_only"`, "first_gen_tokens": "[29991]", "ctx_request_id": "16778315512086529", "encoded_opaque_state": `"AAEC"`,
		"disagg_request_id": asked.Get("disagg_request_id").Raw, "schedule_style": asked.Get("schedule_style").Raw, "return_prompt_token_ids_b64": "false",
	}
	var listed []string
	for _, name := range s.params {
		listed = append(listed, fmt.Sprintf("%q:%s", name, cmp.Or(values[name], "null")))
	}
	ids := `"prompt_token_ids":[1,15043,3186]`
	switch {
	case asked.Get("return_prompt_token_ids_b64").Bool():
		ids = `"prompt_token_ids":null,"prompt_token_ids_b64":"AQAAAMM6AAByDAAA"`
	case isChat && !s.serverInfo:
		ids = `"prompt_token_ids":null`
	}
	return `{"id":"c",` + ids + `,"choices":[{"index":0,"finish_reason":"length","disaggregated_params":{` + strings.Join(listed, ",") + `}}],"usage":` + usage + `}`
}

func (s *strictWorker) check(isChat bool, body []byte, header http.Header) error {
	known := commonFields + "prompt"
	if isChat {
		known = commonFields + "messages max_completion_tokens prompt_token_ids"
		if slices.Contains(s.params, "return_prompt_token_ids_b64") {
			known += " prompt_token_ids_b64"
		}
	}
	root := gjson.ParseBytes(body)
	params := root.Get("disaggregated_params")
	switch {
	case header.Get(api.RequestHeader) != "":
		return errors.New("it has Baton's header")
	case root.Get("stream_options").IsObject() && !root.Get("stream").Bool():
		return errors.New("stream_options without stream")
	case root.Get("prompt.0").Type == gjson.String:
		return errors.New("a list of prompts")
	case !params.Exists():
		return onlyMembers(string(body), strings.Fields(known))
	}
	return errors.Join(onlyMembers(string(body), strings.Fields(known)), onlyMembers(params.Raw, s.params), s.checkParams(params.Raw, header))
}

func onlyMembers(object string, known []string) error {
	var members map[string]jsontext.Value
	if err := json.Unmarshal([]byte(object), &members); err != nil {
		return err
	}
	for name := range members {
		if !slices.Contains(known, name) {
			return fmt.Errorf("%s: extra inputs are not permitted", name)
		}
	}
	return nil
}

func (s *strictWorker) checkParams(raw string, header http.Header) error {
	var p struct {
		Type      string  `json:"request_type"`
		First     []int   `json:"first_gen_tokens"`
		ContextID *int64  `json:"ctx_request_id"`
		RequestID *int64  `json:"disagg_request_id"`
		Style     int     `json:"schedule_style"`
		Endpoint  *string `json:"ctx_info_endpoint"`
		State     *string `json:"encoded_opaque_state"`
	}
	if err := json.Unmarshal([]byte(raw), &p); err != nil {
		return err
	}
	switch {
	case p.RequestID != nil && *p.RequestID < 1<<40:
		return errors.New("the id is one of the worker's own")
	case p.Type == "context_only":
		return nil
	case p.Type != "generation_only" || p.ContextID == nil:
		return errors.New("no request_type, or no ctx_request_id")
	case p.Style == 1 && (p.Endpoint == nil || *p.Endpoint != strictEndpoint || p.RequestID == nil || *p.RequestID != *p.ContextID || p.First != nil):
		return errors.New("not a generation-first request")
	case p.Style == 0 && len(p.First) != 1:
		return errors.New("no first token")
	case s.key == "" || p.Endpoint == nil && p.State == nil:
		return nil
	}
	mac := hmac.New(sha256.New, []byte(s.key))
	err := json.MarshalWrite(mac, map[string]*string{"ctx_info_endpoint": p.Endpoint, "encoded_opaque_state": p.State}, json.Deterministic(true))
	if err != nil || header.Get("x-trtllm-disagg-auth") != fmt.Sprintf("sha256=%x", mac.Sum(nil)) {
		return errors.New("a wrong signature")
	}
	return nil
}

func startStrictPair(t *testing.T, onContext, onGeneration revision, change func(*config.Disagg)) (r running, contextWorker, generationWorker *strictWorker) {
	met := &meetings{}
	contextWorker, generationWorker = newStrictWorker(t, onContext, strictKey, met), newStrictWorker(t, onGeneration, strictKey, met)
	cfg := configure(contextWorker.address, generationWorker.address)
	cfg.InternalRequestAuthKey, cfg.GenTokidsCtxbytes = strictKey, true
	change(&cfg)
	return start(t, cfg), contextWorker, generationWorker
}

func asItIs(*config.Disagg)              {}
func generationFirst(cfg *config.Disagg) { cfg.ScheduleStyle = config.GenerationFirst }

const (
	strictChat = `{"model":"m","messages":[{"role":"user","content":"Hi"}],"max_completion_tokens":2`
	image      = `[{"type":"image_url","image_url":{"url":"data:image/png;base64,AAEC"}}]`
	beamsLoRA  = `"use_beam_search":true,"n":2,"best_of":4,"lora_request":{"lora_name":"z","lora_int_id":1}`
)

func TestStrictWorkersAcceptEveryFlow(t *testing.T) {
	flows := map[string]func(*config.Disagg){
		"context first":    asItIs,
		"generation first": generationFirst,
		"benchmark":        func(cfg *config.Disagg) { cfg.BenchmarkGenOnly = true },
		"mixed": func(cfg *config.Disagg) {
			cfg.ContextServers.URLs = append(cfg.ContextServers.URLs, cfg.GenerationServers.URLs...)
		},
	}
	for _, pair := range [][2]revision{
		{oldRevision, oldRevision}, {earlyRevision, earlyRevision}, {baselineRevision, baselineRevision}, {newRevision, newRevision},
		{oldRevision, baselineRevision}, {newRevision, oldRevision},
	} {
		for name, flow := range flows {
			if name == "generation first" && (!pair[0].serverInfo || !pair[1].serverInfo) {
				continue // refused at start-up
			}
			t.Run(pair[0].name+" to "+pair[1].name+", "+name, func(t *testing.T) {
				r, _, _ := startStrictPair(t, pair[0], pair[1], flow)
				for members, endpoint := range map[string]api.Endpoint{
					`{"model":"m","prompt":"Hello world","max_tokens":3`:                               api.Completions,
					`{"model":"m","prompt":[[1,2],[3]],"disaggregated_params":{"mine":1}`:              api.Completions,
					`{"model":"m","prompt":["Hello"],` + beamsLoRA:                                     api.Completions,
					strictChat + `,"conversation_params":{"conversation_id":"a"}`:                      api.Chat,
					`{"model":"m","messages":[{"role":"user","content":` + image + `}],"max_tokens":2`: api.Chat,
				} {
					for _, end := range []string{`}`, `,"stream":true,"stream_options":{"include_usage":true}}`} {
						status, answer := r.post(endpoint, members+end)
						if status != http.StatusOK || !strings.Contains(answer, "! I am") || strings.Contains(answer, "disaggregated_params") {
							t.Errorf("%s: got %d %s", members+end, status, answer)
						}
					}
				}
			})
		}
	}
}

func TestTheSignatureIsTensorRTLLMs(t *testing.T) {
	r, contextWorker, generationWorker := startStrictPair(t, baselineRevision, baselineRevision, asItIs)
	r.post(api.Completions, plain)
	expect(t, "context leg", receive(t, contextWorker.calls).header.Get(api.SignatureHeader), "")
	expect(t, "generation leg", receive(t, generationWorker.calls).header.Get("x-trtllm-disagg-auth"),
		"sha256=95aff470699d402955685fcc3e6f5680e4fa1d10879365afac0f22445ff38daa")
}

func TestWorkersGetWhatTheirRevisionCanUse(t *testing.T) {
	for _, c := range []struct {
		revision
		usage, ids, packedIDs string
	}{
		{oldRevision, "", "", ""},
		{earlyRevision, "", "[1,15043,3186]", ""},
		{baselineRevision, usage, "[1,15043,3186]", ""},
		{newRevision, usage, "", "AQAAAMM6AAByDAAA"},
	} {
		r, _, generationWorker := startStrictPair(t, c.revision, c.revision, asItIs)
		r.post(api.Chat, strictChat+`}`) // its answer shows whether the worker knows base64 ids
		receive(t, generationWorker.calls)
		r.post(api.Chat, strictChat+`}`)
		body := gjson.Parse(receive(t, generationWorker.calls).body)
		expect(t, c.name, [3]string{body.Get("disaggregated_params.ctx_usage").Raw, body.Get("prompt_token_ids").Raw, body.Get("prompt_token_ids_b64").Str},
			[3]string{c.usage, c.ids, c.packedIDs})
	}
}

func TestBeamsLoRAAndImagesAreRelayedUntouched(t *testing.T) {
	r, contextWorker, generationWorker := startStrictPair(t, baselineRevision, baselineRevision, asItIs)
	const members = `{"model":"m","messages":[{"role":"user","content":` + image + `}],` + beamsLoRA
	r.post(api.Chat, members+`}`)
	for _, worker := range []*strictWorker{contextWorker, generationWorker} {
		expect(t, "the client's members", receive(t, worker.calls).body[:len(members)], members)
	}
}

// Workers that cannot sample several choices cause a 400 at once, and no hang.
func TestF7_ForeignWorkersCannotServeSeveralChoices(t *testing.T) {
	r, contextWorker, _ := startStrictPair(t, baselineRevision, baselineRevision, asItIs)
	for _, field := range []string{"n", "best_of"} {
		status, body := r.post(api.Completions, `{"model":"m","prompt":"a","`+field+`":3}`)
		expect(t, "status", status, http.StatusBadRequest)
		expectError(t, body, field+": above 1 needs use_beam_search")
	}
	expect(t, "calls", len(contextWorker.calls), 0)
}

func TestTheBenchmarkModeNeedsNoContextWorker(t *testing.T) {
	r, _, generationWorker := startStrictPair(t, oldRevision, oldRevision, func(cfg *config.Disagg) {
		cfg.BenchmarkGenOnly, cfg.ContextServers.URLs = true, nil
	})
	r.post(api.Completions, `{"model":"m","prompt":"hi","ignore_eos":false}`)
	expect(t, "body", receive(t, generationWorker.calls).body,
		`{"model":"m","prompt":"hi","ignore_eos":true,"disaggregated_params":{"request_type":"generation_only","first_gen_tokens":[7],"ctx_request_id":1}}`)
}
