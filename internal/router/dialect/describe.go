package dialect

import "github.com/tidwall/gjson"

// DescriptionForClient is what a worker says of itself, less the way to its holds.
func DescriptionForClient(body []byte) ([]byte, error) {
	if !IsObject(body) {
		return nil, ErrNotObject
	}
	edited := Editor{JSON: body}
	if gjson.GetBytes(body, "disaggregated_params").Exists() {
		edited.Set("disaggregated_params", "null")
	}
	return edited.JSON, edited.Err
}

// Owner is the engine's name for itself in its answer to api.ModelsPath, or empty.
func Owner(models []byte) string {
	if !IsObject(models) {
		return ""
	}
	return gjson.GetBytes(models, "data.0.owned_by").Str
}
