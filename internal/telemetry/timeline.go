// Package telemetry records what happens to requests. It leaves serving the
// records to the worker and the router.
package telemetry

import (
	"fmt"
	"net/url"
	"strconv"
	"time"
)

// Timeline is when one request reached each stage on one worker, and what it
// used there. Each time is taken once, on the monotonic clock, and is zero if
// the stage was not reached.
type Timeline struct {
	ServerArrival time.Time // at the HTTP handler
	Arrival       time.Time // in the engine, rendered and tokenized
	// Claimed is when the context worker granted the hand-over, or the asking failed.
	Claimed time.Time
	// The transfer starts when the KV has room here. One that failed has no end.
	TransferStart time.Time
	TransferEnd   time.Time
	// FirstScheduled is TransferEnd after a hand-over, which brings the first token.
	FirstScheduled   time.Time
	FirstToken       time.Time
	ServerFirstToken time.Time // when the HTTP handler had that token
	LastToken        time.Time
	Answered         time.Time // when the status was sent

	FirstIteration, LastIteration int64

	PromptTokens int
	CachedTokens int // of the prompt, found in this worker's own cache
	OutputTokens int
	KVBytes      int64 // received in a hand-over
	Blocks       BlockCounts

	DraftTokens, AcceptedTokens int
}

// Last is the latest time that t has.
func (t Timeline) Last() time.Time {
	last := t.ServerArrival
	for _, stage := range t.times() {
		if stage.at.After(last) {
			last = *stage.at
		}
	}
	return last
}

// TimelineHeader is on a Baton worker's answers. It has the stages that were
// reached when the status was sent, as nanoseconds after the server arrival, so
// it needs no agreement between clocks.
const TimelineHeader = "Baton-Timeline"

type namedTime struct {
	name string
	at   *time.Time
}

func (t *Timeline) times() []namedTime {
	return []namedTime{
		{"arrival", &t.Arrival}, {"claimed", &t.Claimed}, {"transfer_start", &t.TransferStart}, {"transfer_end", &t.TransferEnd},
		{"first_scheduled", &t.FirstScheduled}, {"first_token", &t.FirstToken},
		{"server_first_token", &t.ServerFirstToken}, {"last_token", &t.LastToken}, {"answered", &t.Answered},
	}
}

// Header is t as the value of TimelineHeader.
func (t Timeline) Header() string {
	text := fmt.Appendf(make([]byte, 0, 256), "prompt_tokens=%d&cached_tokens=%d&output_tokens=%d&kv_bytes=%d",
		t.PromptTokens, t.CachedTokens, t.OutputTokens, t.KVBytes)
	if t.DraftTokens > 0 {
		text = fmt.Appendf(text, "&draft_tokens=%d&accepted_tokens=%d", t.DraftTokens, t.AcceptedTokens)
	}
	for _, stage := range t.times() {
		if !stage.at.IsZero() {
			text = fmt.Appendf(text, "&%s=%d", stage.name, stage.at.Sub(t.ServerArrival))
		}
	}
	return string(text)
}

// ParseTimeline reads a TimelineHeader, and lays its times out from serverArrival.
// It skips unknown keys, so that versions can mix.
func ParseTimeline(header string, serverArrival time.Time) (Timeline, error) {
	values, err := url.ParseQuery(header)
	if err != nil || !values.Has("arrival") {
		return Timeline{}, fmt.Errorf("the %s header is not a URL query with an arrival", TimelineHeader)
	}
	number := func(name string, bits int) int64 {
		n, parseErr := strconv.ParseUint(values.Get(name), 10, bits)
		if parseErr != nil && values.Has(name) {
			err = fmt.Errorf("%s in the %s header is not a whole number from 0 to 2^%d", name, TimelineHeader, bits)
		}
		return int64(n)
	}
	const countBits, sizeBits = 31, 56 // so that sums of them cannot overflow
	t := Timeline{
		ServerArrival: serverArrival, KVBytes: number("kv_bytes", sizeBits), PromptTokens: int(number("prompt_tokens", countBits)),
		CachedTokens: int(number("cached_tokens", countBits)), OutputTokens: int(number("output_tokens", countBits)),
		DraftTokens: int(number("draft_tokens", countBits)), AcceptedTokens: int(number("accepted_tokens", countBits)),
	}
	for _, stage := range t.times() {
		if values.Has(stage.name) {
			*stage.at = serverArrival.Add(time.Duration(number(stage.name, sizeBits)))
		}
	}
	if err != nil {
		return Timeline{}, err
	}
	return t, nil
}
