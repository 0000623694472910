package translate

import (
	"encoding/json/jsontext"
	"fmt"
	"maps"
	"net/http"

	"github.com/tidwall/gjson"

	"baton/internal/api"
)

// responses is the format of OpenAI's /v1/responses.
type responses struct{ request gjson.Result }

// The states of a response, and but for the last of an item.
const (
	inProgress = "in_progress"
	completed  = "completed"
	incomplete = "incomplete"
	failed     = "failed"
)

// echoed are the fields of the request that a response repeats, each with its default.
var echoed = map[string]string{
	"instructions": "null", "max_output_tokens": "null", "metadata": "{}", "parallel_tool_calls": "true", "previous_response_id": "null",
	"reasoning": `{"effort":null,"summary":null}`, "store": "false", "temperature": "1", "text": `{"format":{"type":"text"}}`,
	"tool_choice": `"auto"`, "tools": "[]", "top_p": "1", "truncation": `"disabled"`, "user": "null",
}

func (r *responses) whole(a *answer) any { return r.response(a, outcome(a)) }

func outcome(a *answer) string {
	if a.finish == "length" {
		return incomplete
	}
	return completed
}

func (r *responses) response(a *answer, status string) object {
	output := make([]object, len(a.parts))
	for i := range a.parts {
		output[i] = r.item(a, i)
	}
	response := object{
		"id": "resp_" + a.id, "object": "response", "created_at": a.created, "model": a.model, "status": status,
		"output": output, "error": nil, "incomplete_details": nil, "usage": nil,
	}
	for field, otherwise := range echoed {
		if response[field] = jsontext.Value(otherwise); r.request.Get(field).Type != gjson.Null {
			response[field] = jsontext.Value(r.request.Get(field).Raw)
		}
	}
	if status == incomplete {
		response["incomplete_details"] = object{"reason": "max_output_tokens"}
	}
	if u := a.usage; status != inProgress {
		response["usage"] = object{
			"input_tokens": u.PromptTokens, "input_tokens_details": object{"cached_tokens": u.Details.CachedTokens, "cache_write_tokens": 0},
			"output_tokens": u.CompletionTokens, "output_tokens_details": u.CompletionDetails, "total_tokens": u.TotalTokens,
		}
	}
	return response
}

// itemKinds has, for each kind of part, its item's type and prefix, the stem of its events' names, and their field for its whole text.
var itemKinds = []struct{ name, prefix, events, field string }{
	reasoningPart: {"reasoning", "rs", "response.reasoning_text", "text"},
	textPart:      {"message", "msg", "response.output_text", "text"},
	callPart:      {"function_call", "fc", "response.function_call_arguments", "arguments"},
}

func itemID(a *answer, index int) string {
	return fmt.Sprintf("%s_%s_%d", itemKinds[a.parts[index].kind].prefix, a.id, index)
}

func (*responses) item(a *answer, index int) object {
	p := a.parts[index]
	item := object{"type": itemKinds[p.kind].name, "id": itemID(a, index), "status": completed}
	if a.isCut(index) {
		item["status"] = incomplete
	}
	switch p.kind {
	case reasoningPart:
		item["summary"], item["content"] = []object{}, []object{content(p)}
	case textPart:
		item["role"], item["content"] = "assistant", []object{content(p)}
	case callPart:
		item["call_id"], item["name"], item["arguments"] = p.callID, p.name, p.text.String()
	}
	return item
}

func content(p *part) object {
	if p.kind == reasoningPart {
		return object{"type": "reasoning_text", "text": p.text.String()}
	}
	return object{"type": "output_text", "text": p.text.String(), "annotations": []object{}, "logprobs": []object{}}
}

func (*responses) send(to *stream, name string, event object) {
	event["sequence_number"] = to.sent
	to.send(name, event)
}

// sendOfPart sends an event about what is in the last item.
func (r *responses) sendOfPart(to *stream, a *answer, name string, more object) {
	event := object{"item_id": itemID(a, len(a.parts)-1), "output_index": len(a.parts) - 1}
	if maps.Copy(event, more); a.last().kind != callPart {
		event["content_index"] = 0
	}
	r.send(to, name, event)
}

func (r *responses) sendText(to *stream, a *answer, suffix string, event object) {
	if a.last().kind == textPart {
		event["logprobs"] = []object{}
	}
	r.sendOfPart(to, a, itemKinds[a.last().kind].events+suffix, event)
}

func (r *responses) begin(to *stream, a *answer) {
	for _, name := range []string{"response.created", "response.in_progress"} {
		r.send(to, name, object{"response": r.response(a, inProgress)})
	}
}

func (r *responses) open(to *stream, a *answer) {
	item, hasContent := r.item(a, len(a.parts)-1), a.last().kind != callPart
	if item["status"] = inProgress; hasContent {
		item["content"] = []object{}
	}
	r.send(to, "response.output_item.added", object{"output_index": len(a.parts) - 1, "item": item})
	if hasContent {
		r.sendOfPart(to, a, "response.content_part.added", object{"part": content(a.last())})
	}
}

func (r *responses) add(to *stream, a *answer, text string) {
	r.sendText(to, a, ".delta", object{"delta": text})
}

func (r *responses) close(to *stream, a *answer) {
	p := a.last()
	done := object{itemKinds[p.kind].field: p.text.String()}
	if p.kind == callPart {
		done["name"] = p.name
	}
	if r.sendText(to, a, ".done", done); p.kind != callPart {
		r.sendOfPart(to, a, "response.content_part.done", object{"part": content(p)})
	}
	r.send(to, "response.output_item.done", object{"output_index": len(a.parts) - 1, "item": r.item(a, len(a.parts)-1)})
}

func (r *responses) end(to *stream, a *answer) {
	r.send(to, "response."+outcome(a), object{"response": r.whole(a)})
}

// fail sends both of the API's signs of failure, since clients differ in which they look for.
// OpenAI's own raise an exception only for an event with an "error" object.
func (r *responses) fail(to *stream, a *answer, e *api.Error) {
	cause := object{"code": "server_error", "message": e.Message}
	if e.Status == http.StatusTooManyRequests {
		cause["code"] = "rate_limit_exceeded"
	}
	cut := *a
	cut.finish = "length" // so that the last item is incomplete
	response := r.response(&cut, failed)
	response["error"] = cause
	r.send(to, "error", object{"code": cause["code"], "message": e.Message, "param": nil, "error": cause})
	r.send(to, "response.failed", object{"response": response})
}
