//go:build linux

package main

import (
	"bytes"
	"fmt"
	"net/http"
)

const streamHead = "HTTP/1.1 200 OK\r\nserver: uvicorn\r\ncontent-type: text/event-stream; charset=utf-8\r\ntransfer-encoding: chunked\r\n\r\n"

func whole(status int, body string) []byte {
	return fmt.Appendf(nil, "HTTP/1.1 %d %s\r\nserver: uvicorn\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n%s",
		status, http.StatusText(status), len(body), body)
}

// word is the text of an answer's event.
func word(event int) string { return fmt.Sprintf(" word%d.", event) }

func (w workload) envelope(streamed bool, choice string) string {
	object := "text_completion"
	if w.isChat() && streamed {
		object = "chat.completion.chunk"
	} else if w.isChat() {
		object = "chat.completion"
	}
	return fmt.Sprintf(`{"id":"cmpl-5f1c9a3be1c24d0c8a7e6b5d4c3b2a19","object":%q,"created":1790000000,"model":"stand-in","choices":[{"index":0,%s}]`, object, choice)
}

// stream is the writes of an answer in which, as from an engine, each event is an HTTP chunk.
func (w workload) stream(events int) (writes [][]byte) {
	chunk := func(data string) []byte {
		return fmt.Appendf(nil, "%x\r\ndata: %s\n\n\r\n", len(data)+len("data: \n\n"), data)
	}
	for i := range events {
		text, finish := fmt.Sprintf(`"text":%q`, word(i)), "null"
		if w.isChat() {
			text = fmt.Sprintf(`"delta":{"content":%q}`, word(i))
		}
		if i == events-1 {
			finish = `"length"`
		}
		writes = append(writes, chunk(w.envelope(true, text+`,"logprobs":null,"finish_reason":`+finish)+"}"))
	}
	writes[0] = append([]byte(streamHead), writes[0]...)
	writes = append(writes, chunk("[DONE]"), []byte("0\r\n\r\n"))
	if w.gap == 0 {
		return [][]byte{bytes.Join(writes, nil)}
	}
	return writes
}

func (t trial) contextAnswer() [][]byte {
	choice := `"text":"!","finish_reason":"length"`
	if t.workload.isChat() {
		choice = `"message":{"role":"assistant","content":"!"},"finish_reason":"length"`
	}
	rest := `,"usage":{"prompt_tokens":300,"completion_tokens":1,"total_tokens":301,"prompt_tokens_details":null}`
	switch t.fleet {
	case sglang:
		return t.workload.stream(1)
	case vllm:
		rest += `,"kv_transfer_params":{"do_remote_prefill":true,"do_remote_decode":false,"remote_block_ids":[[7,8,9]],"remote_engine_id":"e-5f1c",` +
			`"remote_request_id":"cmpl-5f1c-0-9a3be1c2","remote_host":"127.0.0.1","remote_port":5600,"tp_size":1}`
	case trtllm:
		choice += `,"disaggregated_params":{"request_type":"context_only","first_gen_tokens":[7],"ctx_request_id":7,"encoded_opaque_state":"AAAA"}`
	}
	return [][]byte{whole(http.StatusOK, t.workload.envelope(false, choice)+rest+"}")}
}

// describe answers the routes by which routers learn what a worker is.
func (w *standIn) describe(path string) []byte {
	t := &w.all.trial
	owner, mode := t.dialect(), "decode"
	if w.isContext {
		mode = "prefill"
	}
	switch isSGLang := owner == sglang; {
	case path == "/health", path == "/health_generate" && isSGLang:
		return whole(http.StatusOK, "")
	case path == "/v1/models":
		return whole(http.StatusOK, fmt.Sprintf(`{"object":"list","data":[{"id":%q,"object":"model","owned_by":%q,"root":%[1]q,"max_model_len":262144}]}`, model, owner))
	case path == "/version" && owner == vllm:
		return whole(http.StatusOK, `{"version":"0.26.0"}`)
	case path == "/metrics":
		return whole(http.StatusOK, fmt.Sprintf("%s:num_requests_running 0\n%[1]s:num_requests_waiting 0\n", owner))
	case isSGLang && (path == "/server_info" || path == "/get_server_info"):
		return whole(http.StatusOK, fmt.Sprintf(`{"version":"0.5.9","disaggregation_mode":%q,"disaggregation_bootstrap_port":%d,"dp_size":1,"page_size":%d,"served_model_name":%q}`,
			mode, bootstrapPort, blockTokens, model))
	case isSGLang && (path == "/model_info" || path == "/get_model_info"):
		return whole(http.StatusOK, `{"is_generation":true}`)
	}
	return whole(http.StatusNotFound, `{"detail":"Not Found"}`)
}
