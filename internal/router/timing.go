package router

import (
	"encoding/json/v2"
	"fmt"
	"net/http"
	"strings"
	"time"

	"baton/internal/api"
	"baton/internal/telemetry"
)

// timing is the items of the two headers that tell a client its request's times.
type timing struct{ durations, instants []string }

// noteTiming keeps the router's own items, and those of workers that answered whole.
func (f *flow) noteTiming(record telemetry.Request) {
	x := f.exchange
	if !x.wantsTiming || f.index != 0 {
		return
	}
	t := &x.timing
	t.addDuration("disagg_queue", telemetry.Milliseconds(x.admitted.Sub(x.arrival)))
	t.addDuration("disagg_ttft", record.TTFT)
	for _, stage := range telemetry.Stages {
		if milliseconds, passed := record.Stages[stage]; passed {
			t.addDuration("baton_"+string(stage), milliseconds)
		}
	}
	for _, l := range []*leg{f.context, f.generation} {
		if l != nil {
			t.addWorkers(l.calls.prefix, l.header)
		}
	}
}

// noteClosingEvent reads what follows [DONE] in a worker's stream.
func (f *flow) noteClosingEvent(from *reply) {
	if !f.exchange.wantsTiming || f.index != 0 {
		return
	}
	// The answer is complete, so a worker that keeps its stream open costs only its items.
	defer time.AfterFunc(time.Second, func() { from.response.cancel(errSlow) }).Stop()
	event, err := from.events.Next()
	var fields map[string]string
	if err != nil || json.Unmarshal(event.Data, &fields) != nil {
		return
	}
	header := http.Header{}
	for name, value := range fields {
		header.Set(name, value)
	}
	f.exchange.timing.addWorkers(from.leg.calls.prefix, header)
}

func (t *timing) addDuration(name string, milliseconds float64) {
	t.durations = append(t.durations, fmt.Sprintf("%s;dur=%.6f", name, milliseconds))
}

// addWorkers takes a worker's items, with its role in place of "server".
func (t *timing) addWorkers(role string, header http.Header) {
	renamed := func(name string) (items []string) {
		for item := range strings.SplitSeq(header.Get(name), ",") {
			if rest, ok := strings.CutPrefix(strings.TrimSpace(item), "server"); ok {
				items = append(items, role+rest)
			}
		}
		return items
	}
	t.durations = append(t.durations, renamed(telemetry.ServerTimingHeader)...)
	t.instants = append(t.instants, renamed(telemetry.StartEndHeader)...)
}

// timingHeaders must follow the end of every flow's work.
func (x *exchange) timingHeaders() map[string]string {
	now, t := time.Now(), x.timing
	t.addDuration("disagg_e2e", telemetry.Milliseconds(now.Sub(x.arrival)))
	own := fmt.Sprintf("disagg-start;ts=%.6f, disagg-end;ts=%.6f", telemetry.SteadySeconds(x.arrival), telemetry.SteadySeconds(now))
	return map[string]string{
		telemetry.ServerTimingHeader: strings.Join(t.durations, ", "),
		telemetry.StartEndHeader:     strings.Join(append(t.instants, own), ", "),
	}
}

// sendClosingEvent follows a stream's [DONE].
func (x *exchange) sendClosingEvent(to *api.Responder) {
	data, err := json.Marshal(x.timingHeaders())
	if err == nil {
		to.QueueRaw(fmt.Appendf(nil, "event: %s\ndata: %s\n\n", telemetry.MetricsEvent, data))
		_ = to.Flush() // a client may well leave at [DONE]
	}
}
