package api

import (
	"crypto/rand"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"net/url"
	"strconv"
	"time"
)

// Bodies stay within TensorRT-LLM's closed schemas, so what Baton's router and
// workers add travels in these headers.
const (
	// WorkerHeader is on every response of a Baton worker. Its value is the version.
	WorkerHeader = "Baton-Worker"
	// VocabularyHeader and LanguageHeader are there too once its model is loaded: the number of
	// token ids, and a digest that is equal for workers that make the same ids of a request.
	VocabularyHeader = "Baton-Vocabulary"
	LanguageHeader   = "Baton-Language"
	// RequestHeader carries an Entry from the router to a Baton worker.
	RequestHeader = "Baton-Request"
	// HandOverHeader is on the answer to a generation_only request.
	HandOverHeader = "Baton-Hand-Over"
	// TransferHeader is beside it, with a Transfer.
	TransferHeader = "Baton-Transfer"
)

// RequestIDHeader is on every response. For a request that generates text, it is the Entry's ID.
const RequestIDHeader = "X-Request-Id"

// The values of HandOverHeader.
const (
	HandOverReceived   = "received"
	HandOverRecomputed = "recomputed"
)

// Transfer is how a hand-over went, as the generation worker saw it.
type Transfer struct {
	Transport string
	Bytes     int64
	Took      time.Duration
	Error     string // why the prompt was computed again, if it was
}

// Header is t as the value of TransferHeader.
func (t Transfer) Header() string {
	const maxErrorBytes = 1024
	return url.Values{
		"transport": {t.Transport}, "bytes": {strconv.FormatInt(t.Bytes, 10)},
		"nanoseconds": {strconv.FormatInt(int64(t.Took), 10)}, "error": {Excerpt(t.Error, maxErrorBytes)},
	}.Encode()
}

// ParseTransfer reads a TransferHeader. What is missing or malformed is zero.
func ParseTransfer(header string) Transfer {
	values, _ := url.ParseQuery(header)
	bytes, _ := strconv.ParseInt(values.Get("bytes"), 10, 64)
	took, _ := strconv.ParseInt(values.Get("nanoseconds"), 10, 64)
	return Transfer{values.Get("transport"), bytes, time.Duration(took), values.Get("error")}
}

// HealthGeneratePath answers 200 if a token can be generated.
const HealthGeneratePath = "/health_generate"

// HoldsPath, followed by a ticket, names a hold on a Baton worker. DELETE releases it.
const HoldsPath = "/baton/holds/"

// Entry is what a request is given once, where it enters the system, so that
// every worker that it visits produces the same answer.
type Entry struct {
	Seed   uint64 // used unless the request has its own
	ID     string // of the response
	Time   time.Time
	Ticket string // names the hold, if the request leaves one
	// Resumable asks for a stream with the comments that Progress.Record reads and strips.
	Resumable bool
	// Trial marks a health check, which stays out of /perf_metrics and the request records.
	Trial bool
}

// NewEntry mints an Entry for a request that arrives now.
func NewEntry(endpoint Endpoint) Entry {
	prefix := "cmpl-"
	if endpoint == Chat {
		prefix = "chatcmpl-"
	}
	return Entry{
		Seed:   binary.LittleEndian.Uint64(randomBytes(8)),
		ID:     prefix + hex.EncodeToString(randomBytes(16)),
		Time:   time.UnixMilli(time.Now().UnixMilli()).UTC(),
		Ticket: hex.EncodeToString(randomBytes(16)),
	}
}

// NewRequestID mints a disagg_request_id. TensorRT-LLM keeps ids below 2^40 for its workers.
func NewRequestID() int64 {
	return int64(binary.LittleEndian.Uint64(randomBytes(8))>>1 | 1<<62)
}

func randomBytes(n int) []byte {
	b := make([]byte, n)
	rand.Read(b)
	return b
}

// Header is e as the value of RequestHeader.
func (e Entry) Header() string {
	return url.Values{
		"seed":      {strconv.FormatUint(e.Seed, 10)},
		"id":        {e.ID},
		"time_ms":   {strconv.FormatInt(e.Time.UnixMilli(), 10)},
		"ticket":    {e.Ticket},
		"resumable": {strconv.FormatBool(e.Resumable)},
		"trial":     {strconv.FormatBool(e.Trial)},
	}.Encode()
}

// ParseEntry reads a RequestHeader. It skips unknown keys, so that versions can mix.
func ParseEntry(header string) (Entry, error) {
	values, queryErr := url.ParseQuery(header)
	seed, seedErr := strconv.ParseUint(values.Get("seed"), 10, 64)
	millis, timeErr := strconv.ParseInt(values.Get("time_ms"), 10, 64)
	e := Entry{Seed: seed, ID: values.Get("id"), Time: time.UnixMilli(millis).UTC(), Ticket: values.Get("ticket")}
	e.Resumable, e.Trial = values.Get("resumable") == "true", values.Get("trial") == "true"
	if errors.Join(queryErr, seedErr, timeErr) != nil || e.ID == "" || e.Ticket == "" {
		return Entry{}, Invalid(RequestHeader, "this header needs seed, id, time_ms and ticket, written as a URL query")
	}
	return e, nil
}
