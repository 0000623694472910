package perfjoin

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"time"

	"github.com/tidwall/sjson"

	"baton/internal/telemetry"
)

// Half is one worker's entry for a request. It keeps its bytes, and so the fields that Baton does not know.
type Half struct {
	key       Key
	isContext bool
	raw       jsontext.Value
	timing    telemetry.Timing
	details   *telemetry.EntryDetails // nil unless the worker is Baton's
	fetched   time.Time
	taken     bool
}

// Key names a Half. It has the address, since an older TensorRT-LLM numbers requests by itself.
type Key struct {
	Address    string
	ContextID  int64
	ResponseID string // only if there is no ContextID
}

// ParseHalves reads a worker's /perf_metrics. A garbled entry costs only itself.
func ParseHalves(address string, isContext func(telemetry.Timing) bool, body []byte) (halves []*Half, err error) {
	var elements []jsontext.Value
	if json.Unmarshal(body, &elements) != nil {
		return nil, errors.New("its answer is not a JSON array")
	}
	for _, raw := range elements {
		var entry telemetry.WorkerEntry
		if json.Unmarshal(raw, &entry) != nil || entry.Metrics.Timing.Begun() == 0 {
			err = errors.New("its answer has an element that is not a request's metrics")
			continue
		}
		h := &Half{key: Key{Address: address, ContextID: entry.ContextID}, raw: raw, timing: entry.Metrics.Timing, details: entry.Baton}
		if h.details != nil && entry.ContextID == 0 {
			h.key.ResponseID = entry.Baton.ID
		}
		h.isContext = isContext(h.timing)
		halves = append(halves, h)
	}
	return halves, err
}

// fittedTo moves a Baton worker's times by the least that puts them within the call that caused
// them. They are outside it if the request ended under another router's offset, or before any.
func (h *Half) fittedTo(call Side) jsontext.Value {
	if h.details == nil {
		return h.raw
	}
	var shift float64
	if !call.Answered.IsZero() {
		shift = min(0, telemetry.SteadySeconds(call.Answered)-max(h.timing.FirstToken, h.timing.ServerFirstToken, h.details.Answered))
	}
	if shift = max(shift, telemetry.SteadySeconds(call.Sent)-h.timing.Begun()); shift == 0 {
		return h.raw
	}
	t, d := h.timing, *h.details
	for _, at := range []*float64{
		&t.ServerArrival, &t.Arrival, &t.TransferStart, &t.TransferEnd, &t.FirstScheduled, &t.FirstToken, &t.ServerFirstToken, &t.LastToken,
		&d.Claimed, &d.TransferStart, &d.Answered,
	} {
		if *at != 0 {
			*at += shift
		}
	}
	return replaced(replaced(h.raw, "perf_metrics.timing_metrics", t), "baton", d)
}

// replaced leaves raw as it is if value has no JSON, as when a time is too large.
func replaced(raw jsontext.Value, path string, value any) jsontext.Value {
	edited, err := json.Marshal(value)
	if err == nil {
		edited, err = sjson.SetRawBytes(raw, path, edited)
	}
	if err != nil {
		return raw
	}
	return edited
}
