package report

import (
	"cmp"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"

	"github.com/tidwall/gjson"

	"baton/internal/telemetry"
)

// skipTextIDs passes over a request_id that is text, as in TensorRT-LLM's JSONL files.
var skipTextIDs = json.WithUnmarshalers(json.UnmarshalFromFunc(func(d *jsontext.Decoder, _ *int64) error {
	if d.PeekKind() == '"' && d.StackPointer().LastToken() == "request_id" {
		return d.SkipValue()
	}
	return errors.ErrUnsupported // which asks for the usual decoding
}))

// entry reads an element of a router's or a worker's /perf_metrics.
func (p *parser) entry(value gjson.Result) error {
	var entry telemetry.RouterEntry
	var err error
	byRouter := member(value, "disagg_server_arrival_time").Exists()
	if byRouter {
		err = p.decode(value, &entry)
	} else if member(value, "perf_metrics").IsObject() {
		entry, err = p.workerEntry(value)
	} else {
		return p.errorAt(value.Index, "this is JSON, but no request's metrics: %s", readable)
	}
	if err = cmp.Or(p.checkVersion(value, telemetry.FileVersion), err); err != nil {
		return err
	}
	if entry.Arrival == 0 || entry.FirstToken != 0 && entry.FirstToken < entry.Arrival {
		return p.errorAt(value.Index, "the entry has no arrival time, or its first token comes before it: remove the entry")
	}
	r := entry.Request()
	if !byRouter {
		r.Flow, r.ContextWorker = "", "" // one worker knows neither
	}
	if r.ID == "0" {
		r.ID = cmp.Or(value.Get("request_id").Str, value.Get("ctx_perf_metrics.request_id").Str, value.Get("gen_perf_metrics.request_id").Str, r.ID)
	}
	if status := value.Get("status"); entry.FirstToken == 0 || status.Type == gjson.String && status.Str != "complete" {
		r.Status = 0
	}
	return p.keep(value, r)
}

// workerEntry describes a worker's entry as a router that took no time would.
func (p *parser) workerEntry(value gjson.Result) (telemetry.RouterEntry, error) {
	var half telemetry.WorkerEntry
	err := p.decode(value, &half)
	t := half.Metrics.Timing
	entry := telemetry.RouterEntry{Arrival: t.Begun(), FirstToken: max(t.FirstToken, t.ServerFirstToken), Generation: &half}
	// TensorRT-LLM's context workers note a transfer too, but after their first token.
	if t.TransferEnd != 0 && t.TransferStart < t.FirstToken {
		entry.ContextServer = "unknown" // so that the time counts as a hand-over, not as prefill
	}
	return entry, err
}
