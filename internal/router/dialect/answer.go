package dialect

import (
	"bytes"
	"encoding/json/jsontext"
	"errors"
	"fmt"

	"github.com/tidwall/gjson"

	"baton/internal/api"
)

var errNotObject = errors.New("its answer is not a JSON object")

// ContextAnswer is a context worker's answer.
type ContextAnswer struct {
	root, choice gjson.Result
}

// ParseContextAnswer checks that body either ends the request or can be handed on.
func ParseContextAnswer(body []byte) (*ContextAnswer, error) {
	if !isObject(body) {
		return nil, errNotObject
	}
	root := gjson.ParseBytes(body)
	a := &ContextAnswer{root: root, choice: root.Get("choices.0")}
	if a.finishReason() == "" {
		return nil, errors.New("its answer has no choice with a finish_reason")
	}
	params := a.choice.Get(paramsField)
	hasID := params.Get("ctx_request_id").Type == gjson.Number || params.Get("disagg_request_id").Type == gjson.Number
	if !a.Finished() && (!params.IsObject() || !hasID) {
		return nil, errors.New("its answer has no disaggregated_params with a request id: check that its cache_transceiver_config is set")
	}
	return a, nil
}

func (a *ContextAnswer) finishReason() string { return a.choice.Get("finish_reason").Str }

// Finished reports whether the first token ended the request, and so nothing is held.
func (a *ContextAnswer) Finished() bool {
	reason := a.finishReason()
	return reason != api.FinishLength && reason != "not_finished"
}

// Body is the answer as an unstreamed client gets it.
func (a *ContextAnswer) Body() ([]byte, error) { return withoutInternals([]byte(a.root.Raw)) }

// Parts is the answer in the form from which a stream is made.
func (a *ContextAnswer) Parts(endpoint api.Endpoint) (api.Reply, api.Output, api.Usage) {
	reply := api.Reply{Endpoint: endpoint, ID: a.root.Get("id").Str, Created: a.root.Get("created").Int(), Model: a.root.Get("model").Str}
	out := api.Output{
		Text:         a.choice.Get("text").Str,
		LogProbs:     rawOrNil(a.choice.Get("logprobs")),
		FinishReason: a.finishReason(),
		StopReason:   rawOrNil(a.choice.Get("stop_reason")),
	}
	if endpoint == api.Chat {
		out.Text = a.choice.Get("message.content").Str
	}
	for _, id := range a.choice.Get("token_ids").Array() {
		out.TokenIDs = append(out.TokenIDs, int32(id.Int()))
	}
	count := func(path string) int { return int(a.root.Get("usage." + path).Int()) }
	return reply, out, api.NewUsage(count("prompt_tokens"), count("prompt_tokens_details.cached_tokens"), count("completion_tokens"))
}

func rawOrNil(value gjson.Result) any {
	if value.Type == gjson.Null {
		return nil
	}
	return jsontext.Value(value.Raw)
}

// ForClient checks a worker's answer or chunk, and removes what only the router may see.
func ForClient(body []byte) ([]byte, error) {
	if !isObject(body) {
		return nil, errNotObject
	}
	return withoutInternals(body)
}

// MayHaveInternals is a quick test that spares nearly every chunk from ForClient.
func MayHaveInternals(chunk []byte) bool {
	return bytes.Contains(chunk, []byte(paramsField)) || bytes.Contains(chunk, []byte(promptIDsField))
}

func withoutInternals(body []byte) ([]byte, error) {
	edited := editor{json: body}
	edited.remove(promptIDsField)
	for i := range gjson.GetBytes(body, "choices.#").Int() {
		edited.remove(fmt.Sprintf("choices.%d.%s", i, paramsField))
	}
	return edited.json, edited.err
}
