package view

import (
	"cmp"

	"baton/internal/telemetry"
)

func engineName(engine string) string {
	return cmp.Or(map[string]string{"vllm": "vLLM", "sglang": "SGLang"}[engine], engine)
}

// callHolds is what may be in a call to a worker of vLLM or SGLang.
var callHolds = map[telemetry.Stage]string{
	telemetry.StageContextCall:    "queueing, prefill and any sending of KV",
	telemetry.StageGenerationCall: "queueing, the transfer or the prefill, and an unstreamed answer's decoding",
}

// adviceFor names none of Baton's worker options where the workers are another engine's.
func adviceFor(label Label, engine string) string {
	if holds, isCall := callHolds[label.Stage]; isCall && engine != "" {
		return "it holds " + holds + ", which " + engineName(engine) + " does not divide for a router; see the workers' own /metrics"
	}
	return label.Advice
}
