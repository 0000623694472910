package view

import (
	"fmt"
	"strings"

	"baton/internal/telemetry"
)

// Row is a request in a table of stacked bars.
type Row struct {
	telemetry.Request
	Failed bool
	Bar    []Segment
}

// Rows draws requests to one scale.
func Rows(requests []telemetry.Request) []Row {
	longest := 0.0
	for _, r := range requests {
		longest = max(longest, r.TTFT)
	}
	rows := make([]Row, len(requests))
	for i, r := range requests {
		rows[i] = Row{r, Failed(r), Stack(r.Stages, longest)}
	}
	return rows
}

// Journey explains one request.
type Journey struct {
	telemetry.Request
	Steps   []Segment
	Verdict Verdict
	// Facts is a line on its outcome, flow, tokens and KV.
	Facts string
}

// Follow explains r.
func Follow(r telemetry.Request) Journey {
	subject := "its time to first token"
	if Failed(r) {
		subject = "its time to first token or failure"
	} else if r.HidesFirstToken() {
		subject = "its time to the whole answer"
	}
	return Journey{r, Stack(r.Stages, r.TTFT), verdictOn(r.Stages, r.TTFT, subject, r.Engine), facts(r)}
}

func facts(r telemetry.Request) string {
	var known []string
	note := func(holds bool, format string, args ...any) {
		if holds {
			known = append(known, fmt.Sprintf(format, args...))
		}
	}
	note(Failed(r), "failed")
	note(Failed(r) && r.Status != 0, "status %d", r.Status)
	note(r.Flow != "", "%s flow", strings.ReplaceAll(string(r.Flow), "_", "-"))
	note(r.Retries > 0, "retries: %d", r.Retries)
	note(r.Engine != "", "%s workers seen from outside", engineName(r.Engine))
	note(r.PromptTokens > 0 && !r.CachedUntold, "%d prompt tokens (%d cached)", r.PromptTokens, r.CachedTokens)
	note(r.DraftTokens > 0, "%d of %d draft tokens accepted", r.AcceptedTokens, r.DraftTokens)
	note(r.CachedUntold, "%d prompt tokens", r.PromptTokens)
	note(r.CompletionTokens > 0, "%d generated", r.CompletionTokens)
	note(r.KVBytes > 0, "%s of KV moved", Bytes(r.KVBytes))
	note(r.Recomputed, "the hand-over failed, so the prompt was computed again")
	return strings.Join(known, ", ")
}
