package worker

import (
	"maps"
	"strconv"

	"baton/internal/config"
	"baton/internal/engine"
	"baton/internal/telemetry"
)

// draftStats is the specDecodingStats of an iteration.
type draftStats struct {
	Drafted          int     `json:"numDraftTokens"`
	Accepted         int     `json:"numAcceptedTokens"`
	Requests         int     `json:"numRequestsWithDraftTokens"`
	AcceptanceLength float64 `json:"acceptanceLength"`
	Latency          float64 `json:"iterLatencyMS"`
	Overhead         float64 `json:"draftOverhead"`
}

func describeDrafts(step *engine.Iteration) *draftStats {
	d := step.Batch.Drafts
	return &draftStats{
		Drafted: d.Tokens, Accepted: d.Accepted, Requests: d.Sequences, AcceptanceLength: acceptanceLength(d),
		Latency: telemetry.Milliseconds(d.Took), Overhead: draftOverhead(d),
	}
}

// acceptanceLength is the tokens that a sequence with a draft has gained.
func acceptanceLength(d engine.Drafts) float64 { return share(d.Accepted+d.Sequences, d.Sequences) }

func draftOverhead(d engine.Drafts) float64 {
	return d.Took.Seconds() / max((d.Took+d.Checked).Seconds(), 1e-9)
}

// decodedPerStep is 0 while nothing decodes. The running step's drafts are not yet checked, so it tells of the latest.
func decodedPerStep(s *stats) float64 {
	if s.Batch.GenerationSequences == 0 {
		return 0
	}
	return 1 + share(s.LastDecoded.Drafts.Accepted, s.LastDecoded.GenerationSequences)
}

// mostPlaces bounds the values of the label token_position, as TensorRT-LLM does.
const mostPlaces = 16

func (c *collector) addDraftSeries(cfg config.Speculative) {
	if !cfg.Enabled() {
		return
	}
	const prefix = "trtllm_spec_decode_"
	add(c, prefix+"num_draft_tokens_total", "Draft tokens that were checked.", c.labels, func(s *stats) int64 { return sum(s.Drafted[:]) })
	add(c, prefix+"num_accepted_tokens_total", "Draft tokens that were accepted.", c.labels, func(s *stats) int64 { return sum(s.Accepted[:]) })
	for place := range min(cfg.DraftLen(), mostPlaces) {
		labels := maps.Clone(c.labels)
		labels["token_position"] = strconv.Itoa(place)
		add(c, prefix+"drafted_tokens_total", "Draft tokens that were checked, by their place in the draft.", labels, func(s *stats) int64 { return s.Drafted[place] })
		add(c, prefix+"accepted_tokens_total", "Draft tokens that were accepted, by their place in the draft.", labels, func(s *stats) int64 { return s.Accepted[place] })
	}
	add(c, prefix+"acceptance_length", "Tokens that a sequence with a draft gained in the latest step that decoded.", c.labels,
		func(s *stats) float64 { return acceptanceLength(s.LastDecoded.Drafts) })
	add(c, prefix+"draft_overhead", "The share of that step that went into drafting.", c.labels, func(s *stats) float64 { return draftOverhead(s.LastDecoded.Drafts) })
}

func sum(counts []int64) (total int64) {
	for _, count := range counts {
		total += count
	}
	return total
}
