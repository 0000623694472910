package trtllm

import (
	"bytes"
	"errors"
	"net/http"

	"github.com/tidwall/gjson"

	"baton/internal/api"
	"baton/internal/router/dialect"
)

const (
	paramsField    = "disaggregated_params"
	promptIDsField = "prompt_token_ids"
	packedIDsField = "prompt_token_ids_b64"

	// In disaggregated_params.
	typeField      = "request_type"
	requestIDField = "disagg_request_id"
	contextIDField = "ctx_request_id"
	styleField     = "schedule_style"
	usageField     = "ctx_usage"
	endpointField  = "ctx_info_endpoint"
	packField      = "return_prompt_token_ids_b64"

	contextOnly    = `"` + string(api.ContextOnly) + `"`
	generationOnly = `"` + string(api.GenerationOnly) + `"`

	// The values of schedule_style.
	contextFirst, generationFirst = "0", "1"
)

// BenchmarkContextID is the ctx_request_id of every call in the benchmark.
const BenchmarkContextID = 1

type attempt struct {
	Dialect
	prompt *dialect.Prompt
	id     int64

	from     dialect.Profile // the context worker's
	together bool
	// Of its answer, unless the legs go together: all of it, and the params of the first choice that goes on.
	answer, params gjson.Result
}

func (a *attempt) WholeCall(dialect.Peer) dialect.Call {
	if !a.Benchmark {
		return dialect.Call{Body: a.prompt.Body}
	}
	const params = `{"request_type":"generation_only","first_gen_tokens":[7],"ctx_request_id":1}`
	return a.call([]byte(params), dialect.Raw("ignore_eos", "true"))
}

func (a *attempt) ContextCall(to dialect.Peer, together bool) dialect.Call {
	a.from, a.together = to.Profile, together
	params := api.Object{}.With(dialect.Raw(typeField, contextOnly))
	if !to.Old {
		style := contextFirst
		if together {
			style = generationFirst
		}
		params = params.With(dialect.Int(requestIDField, a.id), dialect.Raw(styleField, style))
	}
	if to.PackIDs && a.prompt.Endpoint == api.Chat {
		params = params.With(dialect.Raw(packField, "true"))
	}
	return a.call(params.Bytes(), dialect.Raw("stream", "false"), dialect.Raw("stream_options", "null"))
}

func (a *attempt) GenerationCall(to dialect.Peer) (dialect.Call, error) {
	if a.together {
		return a.earlyGenerationCall()
	}
	var prompt []api.Member
	switch packed, ids := a.answer.Get(packedIDsField), a.answer.Get(promptIDsField); {
	case a.prompt.Endpoint == api.Completions && ids.IsArray():
		prompt = []api.Member{dialect.Raw("prompt", ids.Raw)}
	case a.prompt.Endpoint == api.Chat && ids.IsArray():
		prompt = []api.Member{dialect.Without(packedIDsField), dialect.Raw(promptIDsField, ids.Raw)}
	case a.prompt.Endpoint == api.Chat && packed.Str != "":
		prompt = []api.Member{dialect.Without(promptIDsField), dialect.Raw(packedIDsField, packed.Raw)}
	} // Older workers return no ids for chat; the generation worker then renders again.
	if to.IDsSuffice && a.prompt.Endpoint == api.Chat && prompt != nil && !a.needsLastMessage() {
		prompt = append(prompt, dialect.Raw("messages", "[]")) // the client would wait while they are checked
	}
	params := a.paramsFor(to.Profile)
	return a.call(params.JSON, prompt...), params.Err
}

// needsLastMessage says that a chat's answer repeats that message, or is parsed as the rest of it.
func (a *attempt) needsLastMessage() bool {
	return a.prompt.Body.Get("echo").Bool() || a.prompt.Body.Get(api.ContinueField).Bool()
}

// earlyGenerationCall asks a worker to wait for the KV that is only now being computed.
func (a *attempt) earlyGenerationCall() (dialect.Call, error) {
	if a.from.Rendezvous == "" {
		return dialect.Call{}, errors.New("the context worker has no " + endpointField)
	}
	params := dialect.Editor{JSON: []byte(a.from.Rendezvous)}
	params.Set(typeField, generationOnly)
	params.SetInt(contextIDField, a.id)
	params.SetInt(requestIDField, a.id)
	params.Set(styleField, generationFirst)
	return a.call(params.JSON), params.Err
}

func (a *attempt) call(params []byte, changes ...api.Member) dialect.Call {
	call := dialect.Call{Body: a.prompt.Body.With(append([]api.Member{{Name: paramsField, Raw: params}}, changes...)...)}
	if signature := api.Sign(a.Key, params); signature != "" {
		call.Header = http.Header{api.SignatureHeader: {signature}}
	}
	return call
}

// Amend removes what only the router may see.
func (*attempt) Amend(reply []byte) ([]byte, error) {
	if !bytes.Contains(reply, []byte(paramsField)) && !bytes.Contains(reply, []byte(promptIDsField)) {
		return nil, nil
	}
	if !dialect.IsObject(reply) {
		return nil, dialect.ErrNotObject
	}
	return withoutInternals(reply)
}
