package sglang

import (
	"bytes"
	"encoding/json/jsontext"
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"

	"baton/internal/api"
	"baton/internal/router/dialect"
)

type attempt struct {
	prompt *dialect.Prompt

	meeting []api.Member // the bootstrap members of both calls
	from    dialect.Peer
	scores  scores // nil unless the client asked for those of the prompt
}

func (a *attempt) WholeCall(to dialect.Peer) dialect.Call { return a.call(to) }

func (a *attempt) ContextCall(to dialect.Peer, _ bool) dialect.Call {
	host, _ := jsontext.AppendQuote(nil, to.Address[:strings.LastIndexByte(to.Address, ':')]) // IPv6 keeps its brackets
	port, size := strconv.Itoa(to.BootstrapPort), batchSize(a.prompt)
	each := func(name string, value func() string) api.Member {
		if size == 0 {
			return dialect.Raw(name, value())
		}
		values := make([]string, size)
		for i := range values {
			values[i] = value()
		}
		return dialect.Raw(name, dialect.List(values))
	}
	a.from, a.meeting = to, []api.Member{
		each("bootstrap_host", func() string { return string(host) }),
		each("bootstrap_port", func() string { return port }),
		each("bootstrap_room", func() string { return strconv.FormatInt(newRoom(to), 10) }),
	}
	if wantsScores(a.prompt) {
		a.scores = scores{}
	}
	return a.call(to, a.meeting...)
}

// newRoom leaves the picked rank as its remainder. By default a context worker fails a hand-over in any other room.
func newRoom(on dialect.Peer) int64 {
	ranks := int64(max(on.Ranks, 1))
	return rand.Int64N(math.MaxInt64/ranks)*ranks + int64(on.Rank)
}

func (a *attempt) GenerationCall(to dialect.Peer) (dialect.Call, error) {
	if a.from.Ranks > 1 {
		return a.call(to, append(slices.Clip(a.meeting), dialect.Int("disagg_prefill_dp_rank", int64(a.from.Rank)))...), nil
	}
	return a.call(to, a.meeting...), nil
}

func (a *attempt) call(to dialect.Peer, changes ...api.Member) dialect.Call {
	if to.Ranks > 1 {
		changes = append(slices.Clip(changes), dialect.Int("routed_dp_rank", int64(to.Rank)))
	}
	return dialect.Call{Body: a.prompt.Body.With(changes...)}
}

// TakeAnswer looks for any sign of failure, since a generation worker may go on without the KV.
func (a *attempt) TakeAnswer(body []byte) (*dialect.Outcome, error) {
	outcome := new(dialect.Outcome)
	replies, err := a.repliesIn(body)
	for place, reply := range replies {
		if e := dialect.ErrorIn(reply); e != nil {
			return nil, e
		}
		if wasAborted(reply) {
			return nil, errors.New("it aborted the request")
		}
		outcome.Usage.Update(reply)
		a.scores.take(a.placeOf(place), reply)
	}
	return outcome, err
}

// placeOf is the prompt that a reply belongs to, unless it says so itself.
func (a *attempt) placeOf(position int) int {
	if a.prompt.Streamed {
		return 0
	}
	return position
}

// repliesIn cuts a body into its chunks or answers. On an error it returns those that were whole.
func (a *attempt) repliesIn(body []byte) (replies [][]byte, _ error) {
	if !a.prompt.Streamed {
		if err := dialect.CheckAnswer(body); err != nil {
			return nil, err
		}
		return answersIn(body), nil
	}
	for line := range bytes.Lines(body) {
		data, isData := bytes.CutPrefix(line, []byte("data:"))
		switch data = bytes.TrimSpace(data); {
		case !isData:
		case string(data) == api.Done:
			return replies, nil
		case !dialect.IsObject(data):
			return replies, dialect.ErrNotObject
		default:
			replies = append(replies, data)
		}
	}
	return replies, errors.New("its stream ended before " + api.Done)
}

// answersIn returns those of a batch, or else body itself.
func answersIn(body []byte) (answers [][]byte) {
	if !isBatchAnswer(body) {
		return [][]byte{body}
	}
	for _, answer := range gjson.ParseBytes(body).ForEach {
		answers = append(answers, []byte(answer.Raw))
	}
	return answers
}

func isBatchAnswer(body []byte) bool { return jsontext.Value(body).Kind() == '[' }

func wasAborted(reply []byte) bool {
	return bytes.Contains(reply, []byte(`"abort"`)) &&
		(gjson.GetBytes(reply, "meta_info.finish_reason.type").Str == "abort" || gjson.GetBytes(reply, `choices.#(finish_reason=="abort")`).Exists())
}

// Amend adds the prompt's scores, which only the context worker has.
func (a *attempt) Amend(reply []byte) ([]byte, error) {
	if len(a.scores) == 0 {
		return nil, nil
	}
	if err := dialect.CheckAnswer(reply); err != nil {
		return nil, err
	}
	var merged []string
	for place, answer := range answersIn(reply) {
		edited := a.scores.addTo(place, answer)
		if edited.Err != nil || !isBatchAnswer(reply) {
			return edited.JSON, edited.Err
		}
		merged = append(merged, string(edited.JSON))
	}
	return []byte(dialect.List(merged)), nil
}
