package dialect

import (
	"bytes"
	"cmp"
	"math"
	"net/http"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"baton/internal/api"
)

// Generate is SGLang's own route that generates text.
const Generate api.Endpoint = "/generate"

const conversationField = "conversation_params"

// handOverFields tell some engine's workers whom to dial, which rank to use, or what to do with their
// cache, as do all that begin with "bootstrap_". Workers trust them, so a client's are dropped in every dialect.
var handOverFields = []string{
	"disaggregated_params",
	"kv_transfer_params", "ec_transfer_params",
	"routed_dp_rank", "data_parallel_rank", "disagg_prefill_dp_rank", "decode_tp_size", "encoder_urls", "encoder_handoff", "http_worker_ipc",
	"kv_hints",
	"kv_cache_report_mode", // vLLM would announce blocks again, and the index would count copies that are never removed
}

// conversationHeaders name the conversation if the body does not, in this order.
var conversationHeaders = []string{"X-Session-Id", "X-Correlation-Id", "X-Session-Affinity", "X-Multi-Turn-Session-Id"}

// Request is a client's request, checked as far as the router needs. The rest is
// for the workers to judge, since they may know fields that Baton's do not.
type Request struct {
	Endpoint api.Endpoint
	// Body has none of the members that are the router's.
	Body      api.Object
	Streaming api.Streaming
	// Conversation is the client's name for the conversation, or empty. Workers never see it.
	Conversation string
	// Priority is from 0 to 1, and Bytes the size of the body.
	Priority float64
	Bytes    int
	// Whole says that no hand-over can serve the request, so a generation worker is to read its prompt.
	Whole bool

	split
}

// ParseRequest reads a body in one pass, and returns an *api.Error for one that cannot be routed.
func ParseRequest(rules *Rules, endpoint api.Endpoint, header http.Header, body []byte) (*Request, error) {
	object, err := api.ParseObject(body)
	if err != nil {
		return nil, err
	}
	r := &Request{Endpoint: endpoint, Bytes: len(body), Priority: priorityOf(rules, object.Get("priority"))}
	if r.Conversation, err = conversationID(object.Get(conversationField)); err != nil {
		return nil, err
	}
	for _, name := range conversationHeaders {
		r.Conversation = cmp.Or(r.Conversation, header.Get(name))
	}
	r.Body = withoutOwned(object, rules.Owned)
	if raw := r.Body.Raw(extraArguments); bytes.HasPrefix(raw, []byte("{")) {
		inner, err := api.ParseObject(raw)
		if err != nil { // all else has been checked
			return nil, api.Invalid(extraArguments, "has more fields than the limit of %d", api.MaxMembers)
		}
		r.Body = r.Body.With(api.Member{Name: extraArguments, Raw: withoutOwned(inner, nil).Bytes()})
	}
	return r, nil
}

// extraArguments is where vLLM lets a request set what its own fields set too.
const extraArguments = "vllm_xargs"

func withoutOwned(body api.Object, owned []string) api.Object {
	var changes []api.Member
	for name := range body.Members() {
		if name == conversationField || strings.HasPrefix(name, "bootstrap_") || slices.Contains(handOverFields, name) || slices.Contains(owned, name) {
			changes = append(changes, Without(name))
		}
	}
	return body.With(changes...)
}

// PeekPriority reads the priority of a body that has not been checked.
func PeekPriority(rules *Rules, body []byte) float64 {
	return priorityOf(rules, gjson.GetBytes(body, "priority"))
}

func priorityOf(rules *Rules, value gjson.Result) float64 {
	if value.Type != gjson.Number {
		return api.DefaultPriority
	}
	return min(max(rules.Priority(value.Num), 0), 1)
}

// RisingPriority is the Priority of an engine in which any number will do, 0 is usual, and higher goes first.
func RisingPriority(priority float64) float64 {
	return api.DefaultPriority + math.Atan(priority)/math.Pi
}

func conversationID(params gjson.Result) (string, error) {
	if params.Type == gjson.Null {
		return "", nil
	}
	if !params.IsObject() {
		return "", api.Invalid(conversationField, "must be an object with a conversation_id")
	}
	for name := range params.ForEach {
		if name.Str != "conversation_id" {
			return "", api.Invalid(conversationField+"."+api.Excerpt(name.Str, 80), "is not a known field")
		}
	}
	id := params.Get("conversation_id").Str
	if id == "" {
		return "", api.Invalid(conversationField+".conversation_id", "must be a string that is not empty")
	}
	return id, nil
}

// ReadStream reads stream alone, and leaves stream_options to the workers. They might
// take "yes" for true, so anything but a truth value is refused.
func (r *Request) ReadStream() (err error) {
	r.Streaming, err = api.ParseStreaming(r.Body.Only("stream"))
	return err
}

// TemplateField names the field in which the request brings a chat template, or is empty.
func (r *Request) TemplateField() string {
	switch {
	case r.Endpoint == api.Completions:
	case IsSet(r.Body.Raw("chat_template")):
		return "chat_template"
	case r.Body.Get("chat_template_kwargs").Get("chat_template").Type != gjson.Null:
		return "chat_template_kwargs.chat_template"
	}
	return ""
}

// UsesBeams reports whether n and best_of count beams, which are one sequence to a hand-over.
func (r *Request) UsesBeams() bool { return r.Body.Get("use_beam_search").Bool() }

// SamplingField names the field that asks for several samples of a prompt, or is empty.
func (r *Request) SamplingField() string {
	for _, name := range []string{"n", "best_of"} {
		if r.Body.Get(name).Float() > 1 && !r.UsesBeams() {
			return name
		}
	}
	return ""
}
