package view

import (
	"maps"
	"slices"

	"baton/internal/telemetry"
)

// StageUntold is time that only a client measured, so that no server's record divides it.
const StageUntold telemetry.Stage = "untold"

// StageOutside is what a client waited beyond the router's time to first token.
const StageOutside telemetry.Stage = "outside"

// Label is how a stage is told to people. Its colour is in style.css, under the stage's key.
type Label struct {
	Stage   telemetry.Stage
	Name    string
	Meaning string
	// Advice names the setting that bears on the stage. It follows a colon.
	Advice string
}

var labels = []Label{
	{StageOutside, "Client and network", "From when the request was due to the router, and back",
		"check the network, and that the load generator has a core of its own"},
	{telemetry.StageRouterQueue, "Router queue", "Checking the request, waiting for admission, picking workers",
		"requests wait for prefill, so add context workers or lower admission.max_wait_ms; if none wait, give the router a core of its own"},
	{telemetry.StageRetry, "Retries", "Attempts that failed, and the pauses after them",
		"find the failing worker in the router's log; max_retries bounds the attempts"},
	{telemetry.StageNetwork, "Network", "Between the router and the workers, out and back",
		"put the router nearer to its workers, and check that their cores are not oversubscribed"},
	{telemetry.StageTokenize, "Template and tokenize", "Rendering the chat template and tokenizing",
		"send shorter prompts or token ids, or raise context_servers.num_instances"},
	{telemetry.StageContextQueue, "Context queue", "Waiting behind other prompts",
		"prompts wait for each other, so raise context_servers.num_instances, or max_num_tokens if steps are short"},
	{telemetry.StagePrefill, "Prefill", "Computing the prompt and the first token",
		"raise threads on the workers that read prompts, or reuse more of their caches with a router.type that follows them, such as least_work"},
	{telemetry.StageContextCall, "Context call", "A call to a context worker that did not tell its times",
		"turn on return_perf_metrics and report on a saved /perf_metrics, which divides it"},
	{telemetry.StageGenerationPreprocess, "Generation preprocessing", "Passing the request on, and the generation worker's checks",
		"try schedule_style: generation_first, which overlaps it with prefill"},
	{telemetry.StageWaitForRoom, "Wait for room", "Waiting for KV blocks and a place in the batch",
		"raise kv_cache_config.free_gpu_memory_fraction or max_batch_size on the generation workers"},
	{telemetry.StageTransfer, "Transfer", "Reaching the context worker, and moving the KV that is left",
		"try schedule_style: generation_first, which moves KV during prefill, and baton doctor, which times the link"},
	{telemetry.StageGenerationCall, "Generation call", "A call to a generation worker that did not tell its times",
		"turn on return_perf_metrics and report on a saved /perf_metrics, which divides it"},
	{telemetry.StageDecode, "Decode", "Later tokens, which a client waits for unless it streams",
		"send stream: true, so that the client need not wait for the last token"},
	{telemetry.StageFirstByte, "First byte", "Making the first text and relaying it",
		"lower max_batch_size or stream_interval on the generation workers"},
	{StageUntold, "Undivided", "Timed by the client alone",
		"add the router's records, with --url or as a file, to divide its time to first token"},
}

// LabelOf also names a stage that a newer router made, by its key.
func LabelOf(stage telemetry.Stage) Label {
	if i := slices.IndexFunc(labels, func(l Label) bool { return l.Stage == stage }); i >= 0 {
		return labels[i]
	}
	return Label{stage, string(stage), "A stage that this version of Baton does not know", "a newer baton report knows its setting"}
}

// Labels returns the stages of a breakdown in the order in which a request passes them.
func Labels(stages telemetry.Breakdown) []Label {
	ordered := make([]Label, 0, len(stages))
	unknown := maps.Clone(stages)
	for _, label := range labels {
		if _, ok := stages[label.Stage]; ok {
			ordered = append(ordered, label)
			delete(unknown, label.Stage)
		}
	}
	for _, stage := range slices.Sorted(maps.Keys(unknown)) {
		ordered = append(ordered, LabelOf(stage))
	}
	return ordered
}

// Segment is one stage's piece of a stacked bar.
type Segment struct {
	Label
	Milliseconds float64
	// Start and Size are fractions of the chart.
	Start, Size float64
}

// Stack lays stages end to end on a chart that is scale milliseconds long.
func Stack(stages telemetry.Breakdown, scale float64) []Segment {
	var segments []Segment
	start := 0.0
	for _, label := range Labels(stages) {
		ms := stages[label.Stage]
		segments = append(segments, Segment{label, ms, start, Fraction(ms, scale)})
		start += Fraction(ms, scale)
	}
	return segments
}
