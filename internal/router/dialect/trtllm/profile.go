package trtllm

import (
	"errors"
	"slices"

	"github.com/tidwall/gjson"

	"baton/internal/router/dialect"
)

// oldParams is all that the disaggregated_params of a worker with no /server_info may hold.
var oldParams = []string{"request_type", "first_gen_tokens", "ctx_request_id", "encoded_opaque_state", "draft_tokens"}

// ParseInfo takes whatever a worker answered.
func (Dialect) ParseInfo(body []byte) dialect.Profile {
	if !dialect.IsObject(body) {
		return dialect.Profile{}
	}
	profile := dialect.Profile{MaxBatchSize: int(max(int32(gjson.GetBytes(body, "max_batch_size").Int()), 0))}
	params := gjson.GetBytes(body, paramsField)
	endpoint := params.Get(endpointField)
	if endpoint.IsArray() {
		endpoint = endpoint.Get("0")
	}
	if !params.IsObject() || endpoint.Str == "" {
		return profile
	}
	rendezvous := dialect.Editor{JSON: []byte(params.Raw)}
	rendezvous.Set(endpointField, endpoint.Raw)
	if rendezvous.Err == nil {
		profile.Rendezvous = string(rendezvous.JSON)
	}
	return profile
}

// CheckFit finds the workers that cannot take part in a generation-first flow.
func (Dialect) CheckFit(p dialect.Profile, part dialect.Part) error {
	switch {
	case !part.Together:
	case p.Old:
		return errors.New("it has no /server_info, so it is too old for generation_first: upgrade it, or set schedule_style to context_first")
	case part.Context && p.Rendezvous == "":
		return errors.New("its /server_info has no ctx_info_endpoint, which generation_first needs: " +
			"set its cache_transceiver_config.transceiver_runtime to PYTHON, or set schedule_style to context_first")
	}
	return nil
}

// onlyOldParams drops the members of params that an old worker would refuse.
func onlyOldParams(params gjson.Result) dialect.Editor {
	kept := dialect.Editor{JSON: []byte("{}")}
	for name, value := range params.ForEach {
		if slices.Contains(oldParams, name.Str) {
			kept.Set(name.Str, value.Raw)
		}
	}
	return kept
}
