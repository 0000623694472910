package api

import (
	"bytes"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
)

// ResumeHeader makes a request resume a stream. Its value is the length of the
// Progress that comes before the request's own body, where no client can write one.
const ResumeHeader = "Baton-Resume"

// In a resumable stream these comments come before the data, inside the event
// that they describe, so that neither can arrive without the other.
const (
	commentPrefix = ":baton-"
	// The first event has: cached tokens, stream interval, the prompt's packed ids, the fingerprint.
	originComment = commentPrefix + "origin "
	// An event that takes tokens has: its choice, whether that has finished, the ids.
	tokensComment = commentPrefix + "tokens "
	// Where a worker speculates, an event that finishes a choice has its Drafts so far, resumable or not.
	draftsComment = commentPrefix + "drafts "
)

// Origin is what the first worker of a stream settled, and those that resume it keep.
type Origin struct {
	Prompt         []int32 `json:"prompt"`
	CachedTokens   int     `json:"cached_tokens"`
	StreamInterval int     `json:"stream_interval"`
	// Fingerprint keeps a worker that has restarted with another model from going on with the stream.
	Fingerprint string `json:"fingerprint"`
}

// ChoiceProgress is the tokens of one choice that delivered events have taken, with or without text.
type ChoiceProgress struct {
	IDs      []int32 `json:"ids"`
	Finished bool    `json:"finished"`
}

// Drafts counts the draft tokens that one worker has checked for a prompt.
type Drafts struct{ Tokens, Accepted int }

// Progress is how much of one prompt's stream has been delivered: all that another
// worker needs to go on with it. The zero value is a stream that has not begun.
type Progress struct {
	Origin
	Choices []ChoiceProgress `json:"choices"` // by index; those past the end have no tokens
	Events  int              `json:"events"`
	// Drafts is the latest count. It is for the router's record, and no worker needs it.
	Drafts Drafts `json:"-"`
}

// Resumable says whether a worker has described its stream. Until then there is nothing to resume from.
func (p *Progress) Resumable() bool { return len(p.Prompt) > 0 }

// Tokens counts those of all choices.
func (p *Progress) Tokens() (tokens int) {
	for _, c := range p.Choices {
		tokens += len(c.IDs)
	}
	return tokens
}

// Record notes an event that is being delivered, and returns it without Baton's
// comments. It must see every chunk of the stream, and no error event.
func (p *Progress) Record(event Event) (Event, error) {
	for bytes.HasPrefix(event.Raw, []byte(commentPrefix)) {
		line, rest, _ := bytes.Cut(event.Raw, []byte("\n"))
		if err := p.readComment(strings.TrimSuffix(string(line), "\r")); err != nil {
			return event, fmt.Errorf("its stream has a malformed comment: %w", err)
		}
		event.Raw = rest
	}
	if len(event.Data) > 0 && string(event.Data) != Done {
		p.Events++
	}
	return event, nil
}

// readComment skips unknown kinds, so that versions can mix.
func (p *Progress) readComment(line string) error {
	if fields, ok := strings.CutPrefix(line, tokensComment); ok {
		return p.readTokens(fields)
	}
	if fields, ok := strings.CutPrefix(line, originComment); ok {
		return p.readOrigin(fields)
	}
	if fields, ok := strings.CutPrefix(line, draftsComment); ok {
		return p.readDrafts(fields)
	}
	return nil
}

func (p *Progress) readDrafts(fields string) error {
	const bits = 31 // so that sums of them cannot overflow
	first, second, _ := cutTwice(fields)
	tokens, tokensErr := strconv.ParseUint(first, 10, bits)
	accepted, acceptedErr := strconv.ParseUint(second, 10, bits)
	if errors.Join(tokensErr, acceptedErr) != nil {
		return errors.New("drafts need two counts")
	}
	p.Drafts = Drafts{int(tokens), int(accepted)}
	return nil
}

func (p *Progress) readOrigin(fields string) error {
	first, second, rest := cutTwice(fields)
	packed, fingerprint, _ := cutTwice(rest)
	cached, cachedErr := strconv.Atoi(first)
	interval, intervalErr := strconv.Atoi(second)
	prompt, promptErr := UnpackIDs(packed)
	if errors.Join(cachedErr, intervalErr, promptErr) != nil {
		return errors.New("an origin needs two counts and the prompt's ids")
	}
	p.Origin = Origin{prompt, cached, interval, strings.ToValidUTF8(fingerprint, "")}
	return nil
}

func (p *Progress) readTokens(fields string) error {
	first, second, packed := cutTwice(fields)
	index, indexErr := strconv.Atoi(first)
	finished, finishedErr := strconv.ParseBool(second)
	ids, idsErr := UnpackIDs(packed)
	if errors.Join(indexErr, finishedErr, idsErr) != nil || index < 0 || index >= MaxSequences {
		return errors.New("tokens need a choice, whether it has finished, and their ids")
	}
	for len(p.Choices) <= index {
		p.Choices = append(p.Choices, ChoiceProgress{})
	}
	p.Choices[index] = ChoiceProgress{append(p.Choices[index].IDs, ids...), finished}
	return nil
}

func cutTwice(fields string) (first, second, rest string) {
	first, rest, _ = strings.Cut(fields, " ")
	second, rest, _ = strings.Cut(rest, " ")
	return first, second, rest
}

func (o Origin) comment() []byte {
	return fmt.Appendf(nil, "%s%d %d %s %s\n", originComment, o.CachedTokens, o.StreamInterval, PackIDs(o.Prompt), o.Fingerprint)
}

func (d Drafts) comment() []byte {
	return fmt.Appendf(nil, "%s%d %d\n", draftsComment, d.Tokens, d.Accepted)
}

func (c ChoiceProgress) comment(index int) []byte {
	return fmt.Appendf(nil, "%s%d %t %s\n", tokensComment, index, c.Finished, PackIDs(c.IDs))
}

// Request returns the body and the ResumeHeader that make a worker go on from p.
// The body given is the client's, with one prompt and no disaggregated_params.
func (p *Progress) Request(body []byte) (resuming []byte, header string, _ error) {
	progress, err := marshal(p)
	return slices.Concat(progress, body), strconv.Itoa(len(progress)), err
}

// ReadProgress takes the Progress off the front of a request's body, and leaves the
// rest for ReadBody. It returns nil if the request resumes nothing.
func ReadProgress(r *http.Request) (*Progress, error) {
	header := r.Header.Get(ResumeHeader)
	if header == "" {
		return nil, nil
	}
	length, err := strconv.ParseInt(header, 10, 64)
	if err != nil || length < 1 || length > MaxBodyBytes {
		return nil, Invalid(ResumeHeader, "must be a number of bytes from 1 to %d", MaxBodyBytes)
	}
	p := new(Progress)
	if err := json.UnmarshalRead(io.LimitReader(r.Body, length), p); err != nil {
		return nil, Invalid(ResumeHeader, "the first %d bytes of the body are not the progress of a stream", length)
	}
	if !p.Resumable() || p.StreamInterval < 1 || p.Events < 0 || p.CachedTokens < 0 || p.CachedTokens > len(p.Prompt) {
		return nil, Invalid(ResumeHeader, "the progress needs a prompt, a stream_interval from 1 up, and counts that fit them")
	}
	r.ContentLength = max(r.ContentLength-length, -1)
	return p, nil
}
