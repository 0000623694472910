package dialect

import (
	"bytes"
	"cmp"
	"errors"

	"github.com/tidwall/gjson"

	"baton/internal/api"
)

var errNotObject = errors.New("its answer is not a JSON object")

// ContextAnswer is a context worker's answer.
type ContextAnswer struct {
	root   gjson.Result
	params gjson.Result // of the first choice that goes on; absent if none does
	from   Profile
}

// ParseContextAnswer checks that body either ends the request or can be handed on.
func ParseContextAnswer(from Profile, body []byte) (*ContextAnswer, error) {
	if !isObject(body) {
		return nil, errNotObject
	}
	a := &ContextAnswer{root: gjson.ParseBytes(body), from: from}
	choices := a.root.Get("choices")
	if !choices.IsArray() || !choices.Get("0").Exists() {
		return nil, errors.New("its answer has no choices")
	}
	for _, choice := range choices.ForEach {
		switch choice.Get("finish_reason").Str {
		case "":
			return nil, errors.New("its answer has a choice with no finish_reason")
		case api.FinishLength, "not_finished":
			a.params = choice.Get(paramsField)
			if !a.params.IsObject() || a.params.Get(contextIDField).Type != gjson.Number && a.params.Get(requestIDField).Type != gjson.Number {
				return nil, errors.New("its answer has no disaggregated_params with a request id: check that its cache_transceiver_config is set")
			}
			return a, nil
		}
	}
	return a, nil
}

// Finished reports whether the first tokens ended every choice, and so nothing is held.
func (a *ContextAnswer) Finished() bool { return !a.params.Exists() }

// ContextID is the ctx_request_id of an answer that is handed on, or 0.
func (a *ContextAnswer) ContextID() int64 { return a.params.Get(contextIDField).Int() }

// OffersPackedIDs reports whether the answer shows that its worker can return ids in base64.
func (a *ContextAnswer) OffersPackedIDs() bool { return a.lists(packField) }

// PromptIDs is the prompt as the worker tokenized it, or nil if it did not say.
func (a *ContextAnswer) PromptIDs() (ids []int32) {
	if packed := a.root.Get(packedIDsField).Str; packed != "" {
		ids, _ = api.UnpackIDs(packed) // the generation worker will say what is wrong with them
	} else if list := a.root.Get(promptIDsField); list.IsArray() {
		for _, id := range list.ForEach {
			ids = append(ids, int32(id.Int()))
		}
	}
	return ids
}

// lists finds even a null: TensorRT-LLM writes out every parameter that it knows.
func (a *ContextAnswer) lists(name string) bool { return a.params.Get(name).Exists() }

// paramsFor is the disaggregated_params of the generation request.
func (a *ContextAnswer) paramsFor(to Profile) editor {
	params := editor{json: []byte(a.params.Raw)}
	knowsStyle, knowsUsage := a.lists(styleField), a.lists(usageField)
	switch {
	case to.Old && !a.from.Old:
		params, knowsStyle, knowsUsage = onlyOldParams(a.params), false, false
	case !a.from.Old && !knowsStyle:
		knowsStyle, knowsUsage = true, true // it was sent schedule_style, so this is no full list; Baton's never is
	}
	params.set(typeField, generationOnly)
	if knowsStyle {
		params.set(styleField, string(ContextFirst))
	}
	if usage := a.root.Get("usage"); knowsUsage && usage.IsObject() {
		params.set(usageField, usage.Raw)
	}
	return params
}

// Body is the answer as an unstreamed client gets it.
func (a *ContextAnswer) Body() ([]byte, error) { return withoutInternals([]byte(a.root.Raw)) }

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
	edited.remove(packedIDsField)
	var choices []string
	changed := false
	for _, choice := range gjson.GetBytes(edited.json, "choices").Array() {
		kept := editor{json: []byte(choice.Raw)}
		if choice.Get(paramsField).Exists() {
			kept.remove(paramsField)
			changed = true
		}
		choices, edited.err = append(choices, string(kept.json)), cmp.Or(edited.err, kept.err)
	}
	if changed {
		edited.set("choices", list(choices))
	}
	return edited.json, edited.err
}
