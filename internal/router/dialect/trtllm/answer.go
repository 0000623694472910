package trtllm

import (
	"cmp"
	"errors"

	"github.com/tidwall/gjson"

	"baton/internal/api"
	"baton/internal/router/dialect"
)

// TakeAnswer checks that body either ends the request or can be handed on.
func (a *attempt) TakeAnswer(body []byte) (_ *dialect.Outcome, err error) {
	outcome := new(dialect.Outcome)
	if outcome.Usage.Update(body); a.together {
		return outcome, nil // the generation worker needs nothing of it
	}
	if !dialect.IsObject(body) {
		return nil, dialect.ErrNotObject
	}
	a.answer = gjson.ParseBytes(body)
	if a.params, err = handedOn(a.answer.Get("choices")); err != nil {
		return nil, err
	}
	if !a.params.Exists() {
		outcome.Whole, err = withoutInternals(body)
		return outcome, err
	}
	outcome.ContextID, outcome.PacksIDs, outcome.PromptIDs = a.params.Get(contextIDField).Int(), a.lists(packField), a.promptIDs()
	return outcome, nil
}

// handedOn finds the disaggregated_params of the first choice that goes on, if any does.
func handedOn(choices gjson.Result) (params gjson.Result, _ error) {
	if !choices.IsArray() || !choices.Get("0").Exists() {
		return params, errors.New("its answer has no choices")
	}
	for _, choice := range choices.ForEach {
		switch choice.Get("finish_reason").Str {
		case "":
			return params, errors.New("its answer has a choice with no finish_reason")
		case api.FinishLength, "not_finished":
			params = choice.Get(paramsField)
			if !params.IsObject() || params.Get(contextIDField).Type != gjson.Number && params.Get(requestIDField).Type != gjson.Number {
				return params, errors.New("its answer has no disaggregated_params with a request id: check that its cache_transceiver_config is set")
			}
			return params, nil
		}
	}
	return params, nil
}

func (a *attempt) promptIDs() (ids []int32) {
	if packed := a.answer.Get(packedIDsField).Str; packed != "" {
		ids, _ = api.UnpackIDs(packed) // the generation worker will say what is wrong with them
	} else if list := a.answer.Get(promptIDsField); list.IsArray() {
		for _, id := range list.ForEach {
			ids = append(ids, int32(id.Int()))
		}
	}
	return ids
}

// lists finds even a null: TensorRT-LLM writes out every parameter that it knows.
func (a *attempt) lists(name string) bool { return a.params.Get(name).Exists() }

// paramsFor is the disaggregated_params of the generation request.
func (a *attempt) paramsFor(to dialect.Profile) dialect.Editor {
	params := dialect.Editor{JSON: []byte(a.params.Raw)}
	knowsStyle, knowsUsage := a.lists(styleField), a.lists(usageField)
	switch {
	case to.Old && !a.from.Old:
		params, knowsStyle, knowsUsage = onlyOldParams(a.params), false, false
	case !a.from.Old && !knowsStyle:
		knowsStyle, knowsUsage = true, true // it was sent schedule_style, so this is no full list; Baton's never is
	}
	params.Set(typeField, generationOnly)
	if knowsStyle {
		params.Set(styleField, contextFirst)
	}
	if usage := a.answer.Get("usage"); knowsUsage && usage.IsObject() {
		params.Set(usageField, usage.Raw)
	}
	return params
}

func withoutInternals(body []byte) ([]byte, error) {
	edited := dialect.Editor{JSON: body}
	edited.Remove(promptIDsField)
	edited.Remove(packedIDsField)
	var choices []string
	changed := false
	for _, choice := range gjson.GetBytes(edited.JSON, "choices").Array() {
		kept := dialect.Editor{JSON: []byte(choice.Raw)}
		if choice.Get(paramsField).Exists() {
			kept.Remove(paramsField)
			changed = true
		}
		choices, edited.Err = append(choices, string(kept.JSON)), cmp.Or(edited.Err, kept.Err)
	}
	if changed {
		edited.Set("choices", dialect.List(choices))
	}
	return edited.JSON, edited.Err
}
