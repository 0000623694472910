package telemetry

import (
	"fmt"
	"strings"
)

// A request with ReturnMetricsHeader set to 1 gets the other two headers, if
// return_perf_metrics is on. A stream has them as a JSON object, in an event
// named MetricsEvent that follows [DONE].
const (
	ReturnMetricsHeader = "X-TRTLLM-return-metrics"
	ServerTimingHeader  = "Server-Timing"
	StartEndHeader      = "X-TRTLLM-Start-End-Time"
	MetricsEvent        = "trtllm.perf_metrics"
)

// Headers returns ServerTimingHeader and StartEndHeader of a finished request.
// The phase begins each item's name: "server" on a worker, "ctx" or "gen" on a router.
func (t Timing) Headers(phase string) map[string]string {
	var items []string
	add := func(name string, from, to float64) {
		if from != 0 && to != 0 {
			items = append(items, fmt.Sprintf("%s_%s;dur=%.6f", phase, name, (to-from)*1000))
		}
	}
	add("queue", t.Arrival, t.FirstScheduled)
	add("ttft", t.Arrival, t.FirstToken)
	add("e2e", t.Arrival, t.LastToken)
	add("kv_transfer", t.TransferStart, t.TransferEnd)
	return map[string]string{
		ServerTimingHeader: strings.Join(items, ", "),
		StartEndHeader:     fmt.Sprintf("%s-start;ts=%.6f, %s-end;ts=%.6f", phase, t.Arrival, phase, t.LastToken),
	}
}
