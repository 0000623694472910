package api

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json/jsontext"
	"fmt"
	"unicode/utf16"

	"github.com/tidwall/gjson"
)

// SignatureHeader proves that the addresses in a request come from a router that
// has the worker's internal_request_auth_key.
const SignatureHeader = "X-Trtllm-Disagg-Auth"

// Sign returns the value of SignatureHeader for a request's disaggregated_params,
// as TensorRT-LLM computes it. It is empty if there is no key, or nothing to protect.
func Sign(key string, disaggregatedParams []byte) string {
	params := gjson.ParseBytes(disaggregatedParams)
	endpoint, state := params.Get("ctx_info_endpoint"), params.Get("encoded_opaque_state")
	if endpoint.IsArray() {
		endpoint = endpoint.Get("0")
	}
	if key == "" || endpoint.Type == gjson.Null && state.Type == gjson.Null {
		return ""
	}
	mac := hmac.New(sha256.New, []byte(key))
	mac.Write(fmt.Appendf(nil, `{"ctx_info_endpoint":%s,"encoded_opaque_state":%s}`, asPythonWrites(endpoint), asPythonWrites(state)))
	return "sha256=" + hex.EncodeToString(mac.Sum(nil))
}

// asPythonWrites spells a string or null as json.dumps does, in printable ASCII.
func asPythonWrites(value gjson.Result) []byte {
	if value.Type == gjson.Null {
		return []byte("null")
	}
	quoted, _ := jsontext.AppendQuote(nil, value.String()) // its one error is bad UTF-8, which it mends
	var ascii []byte
	for _, unit := range utf16.Encode([]rune(string(quoted))) {
		if unit <= '~' {
			ascii = append(ascii, byte(unit))
		} else {
			ascii = fmt.Appendf(ascii, `\u%04x`, unit)
		}
	}
	return ascii
}
