package vllm

import (
	"bytes"
	"errors"
	"net/http"
	"strconv"

	"github.com/tidwall/gjson"

	"baton/internal/api"
	"baton/internal/router/dialect"
)

const (
	rankHeader = "X-Data-Parallel-Rank"

	ticketField         = "kv_transfer_params"
	maxTokens           = "max_tokens"
	maxCompletionTokens = "max_completion_tokens"
	minTokens           = "min_tokens"
	streamOptions       = "stream_options"
)

var askForTicket = dialect.Raw(ticketField,
	`{"do_remote_decode":true,"do_remote_prefill":false,"remote_engine_id":null,"remote_block_ids":null,"remote_host":null,"remote_port":null}`)

type attempt struct {
	prompt *dialect.Prompt
	id     string

	ticket api.Member // as it came; its Raw is nil if none did
	cached int        // prompt tokens, on the context worker
}

func (a *attempt) WholeCall(to dialect.Peer) dialect.Call { return a.call(to, a.prompt.Body) }

func (a *attempt) ContextCall(to dialect.Peer, _ bool) dialect.Call {
	return a.call(to, a.forOneToken(askForTicket))
}

func (a *attempt) GenerationCall(to dialect.Peer) (dialect.Call, error) {
	return a.call(to, a.prompt.Body.With(a.ticket)), nil
}

// releaseCall spends the ticket on one token, since no route frees it. The prompt
// must go with it: the worker keeps what it has read as that prompt's KV.
func (a *attempt) releaseCall() dialect.Call { return a.call(dialect.Peer{}, a.forOneToken(a.ticket)) }

func (a *attempt) forOneToken(ticket api.Member) api.Object {
	body := a.prompt.Body
	changes := []api.Member{dialect.Int(maxTokens, 1), dialect.Int(minTokens, 1), dialect.Raw("stream", "false"), dialect.Without(streamOptions), ticket}
	if body.Raw(maxCompletionTokens) != nil {
		changes = append(changes, dialect.Int(maxCompletionTokens, 1))
	}
	return body.With(changes...)
}

func (a *attempt) call(to dialect.Peer, body api.Object) dialect.Call {
	header := http.Header{api.RequestIDHeader: {a.id}}
	if to.Ranks > 1 {
		header[rankHeader] = []string{strconv.Itoa(to.Rank)}
	}
	return dialect.Call{Body: body, Header: header}
}

func (a *attempt) TakeAnswer(body []byte) (*dialect.Outcome, error) {
	if !dialect.IsObject(body) {
		return nil, dialect.ErrNotObject
	}
	answer := gjson.ParseBytes(body)
	if !answer.Get("choices.0").IsObject() {
		return nil, errors.New("its answer has no choices")
	}
	outcome := new(dialect.Outcome)
	outcome.Usage.Update(body)
	switch ticket := answer.Get(ticketField); {
	case ticket.Type == gjson.Null:
		outcome.Unheld = true
	case !ticket.IsObject():
		return nil, errors.New("its answer's " + ticketField + " is not an object")
	default:
		if told := ticket.Get("remote_prefill_cached_tokens"); told.Type == gjson.Number { // even where usage has no details
			outcome.Usage.Cached, outcome.Usage.HasCached = int(told.Int()), true
		}
		a.ticket, a.cached, outcome.Release = dialect.Raw(ticketField, ticket.Raw), outcome.Usage.Cached, a.releaseCall
	}
	return outcome, nil
}

// Amend keeps a ticket from the client, and corrects the count of cached tokens,
// in which a generation worker may include all that it has read from the other.
func (a *attempt) Amend(reply []byte) ([]byte, error) {
	if !dialect.MayHaveUsage(reply) && !bytes.Contains(reply, []byte(ticketField)) {
		return nil, nil
	}
	cached := gjson.GetBytes(reply, dialect.CachedTokensPath)
	miscounts := a.ticket.Raw != nil && cached.Exists() && cached.Int() != int64(a.cached)
	hasTicket := gjson.GetBytes(reply, ticketField).Type != gjson.Null
	if !miscounts && !hasTicket {
		return nil, nil
	}
	if !dialect.IsObject(reply) {
		return nil, dialect.ErrNotObject
	}
	edited := dialect.Editor{JSON: reply}
	if miscounts {
		edited.SetInt(dialect.CachedTokensPath, int64(a.cached))
	}
	if hasTicket {
		edited.Set(ticketField, "null")
	}
	return edited.JSON, edited.Err
}
