package dialect

import (
	"errors"
	"slices"

	"github.com/tidwall/gjson"
)

// oldParams is all that the disaggregated_params of every revision may hold.
var oldParams = []string{"request_type", "first_gen_tokens", "ctx_request_id", "encoded_opaque_state", "draft_tokens"}

// Profile is what is known of a worker's revision. Workers refuse a field that
// they do not know, so the body for each is written to its profile.
type Profile struct {
	// Old is a TensorRT-LLM with no /server_info. It may know no more than oldParams.
	Old bool
	// MaxBatchSize is how many sequences it decodes at once, or 0 if it does not say.
	MaxBatchSize int

	rendezvous string // JSON: the disaggregated_params of its /server_info
}

// ParseServerInfo makes the profile of a worker that has the route, whatever it answered.
func ParseServerInfo(body []byte) Profile {
	if !isObject(body) {
		return Profile{}
	}
	profile := Profile{MaxBatchSize: int(max(int32(gjson.GetBytes(body, "max_batch_size").Int()), 0))}
	params := gjson.GetBytes(body, paramsField)
	endpoint := params.Get(endpointField)
	if endpoint.IsArray() {
		endpoint = endpoint.Get("0")
	}
	if !params.IsObject() || endpoint.Str == "" {
		return profile
	}
	rendezvous := editor{json: []byte(params.Raw)}
	rendezvous.set(endpointField, endpoint.Raw)
	if rendezvous.err == nil {
		profile.rendezvous = string(rendezvous.json)
	}
	return profile
}

// CheckGenerationFirst says why the worker cannot take part in a generation-first flow, if so.
func (p Profile) CheckGenerationFirst(asContext bool) error {
	switch {
	case p.Old:
		return errors.New("it has no /server_info, so it is too old for generation_first: upgrade it, or set schedule_style to context_first")
	case asContext && p.rendezvous == "":
		return errors.New("its /server_info has no ctx_info_endpoint, which generation_first needs: " +
			"set its cache_transceiver_config.transceiver_runtime to PYTHON, or set schedule_style to context_first")
	}
	return nil
}

// onlyOldParams drops the members of params that an old worker would refuse.
func onlyOldParams(params gjson.Result) editor {
	kept := editor{json: []byte("{}")}
	for name, value := range params.ForEach {
		if slices.Contains(oldParams, name.Str) {
			kept.set(name.Str, value.Raw)
		}
	}
	return kept
}

// DescriptionForClient is what a worker says of itself, less the way to its holds.
func DescriptionForClient(body []byte) ([]byte, error) {
	if !isObject(body) {
		return nil, errNotObject
	}
	edited := editor{json: body}
	if gjson.GetBytes(body, paramsField).Exists() {
		edited.set(paramsField, "null")
	}
	return edited.json, edited.err
}
