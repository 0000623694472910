package view

import (
	"cmp"
	"fmt"
	"math"
	"net/http"
	"slices"

	"baton/internal/telemetry"
)

// Spread describes a set of times, in milliseconds.
type Spread struct{ Mean, P50, P90, P99, Max float64 }

// SpreadOf interpolates between the nearest ranks, and sorts values in place.
func SpreadOf(values []float64) Spread {
	if len(values) == 0 {
		return Spread{}
	}
	slices.Sort(values)
	at := func(q float64) float64 {
		rank, beyond := math.Modf(q * float64(len(values)-1))
		below, above := values[int(rank)], values[min(int(rank)+1, len(values)-1)]
		return below + beyond*(above-below)
	}
	sum := 0.0
	for _, value := range values {
		sum += value
	}
	return Spread{sum / float64(len(values)), at(0.5), at(0.9), at(0.99), at(1)}
}

// Summary describes many requests. Its times cover those that were answered, since a quick
// refusal would flatter them.
type Summary struct {
	Count, Failed int
	// Unstreamed counts the answers whose first token could not be seen, so that their last stands in.
	Unstreamed  int
	TTFT, Total Spread
	// Stages counts a stage that a request skipped as 0, so the means add up to TTFT's.
	Stages []StageSpread
	// Means is each stage's mean.
	Means telemetry.Breakdown
	// Legend has every stage that occurs, in failed requests too.
	Legend []Label
	// PromptTokens covers the requests whose cached tokens are known.
	PromptTokens, CachedTokens  int
	DraftTokens, AcceptedTokens int
	KVBytes                     int64
	Verdict                     Verdict
}

// StageSpread is one stage over many requests. Its segment is the mean, on a chart as long as TTFT's.
type StageSpread struct {
	Segment
	Spread
}

// Failed says whether a request ended without its whole answer. One that only its client saw fail has no status.
func Failed(r telemetry.Request) bool { return r.Status != http.StatusOK }

// Summarize works out the figures and the verdict for requests.
func Summarize(requests []telemetry.Request) Summary {
	answered := slices.DeleteFunc(slices.Clone(requests), Failed)
	s := Summary{
		Count: len(requests), Failed: len(requests) - len(answered), Means: telemetry.Breakdown{},
		TTFT:  spreadBy(answered, func(r telemetry.Request) float64 { return r.TTFT }),
		Total: spreadBy(answered, func(r telemetry.Request) float64 { return r.Total }),
	}
	seen, engine := telemetry.Breakdown{}, ""
	for _, r := range requests {
		for stage, ms := range r.Stages {
			seen[stage] = 0
			if !Failed(r) {
				s.Means[stage] += ms / float64(len(answered))
			}
		}
		if engine = cmp.Or(engine, r.Engine); !r.CachedUntold {
			s.PromptTokens += r.PromptTokens
		}
		if r.HidesFirstToken() && !Failed(r) {
			s.Unstreamed++
		}
		s.CachedTokens += r.CachedTokens
		s.DraftTokens += r.DraftTokens
		s.AcceptedTokens += r.AcceptedTokens
		s.KVBytes += r.KVBytes
	}
	s.Legend = Labels(seen)
	for _, mean := range Stack(s.Means, s.TTFT.Mean) {
		s.Stages = append(s.Stages, StageSpread{mean, spreadBy(answered, func(r telemetry.Request) float64 { return r.Stages[mean.Stage] })})
	}
	s.Verdict = verdictOn(s.Means, s.TTFT.Mean, "the mean time to first token", engine)
	return s
}

// CachedShare is the part of all prompt tokens that was found in a cache.
func (s Summary) CachedShare() float64 {
	return Fraction(float64(s.CachedTokens), float64(s.PromptTokens))
}

// AcceptedShare is the part of all draft tokens that was accepted.
func (s Summary) AcceptedShare() float64 {
	return Fraction(float64(s.AcceptedTokens), float64(s.DraftTokens))
}

func spreadBy(requests []telemetry.Request, value func(telemetry.Request) float64) Spread {
	values := make([]float64, len(requests))
	for i, r := range requests {
		values[i] = value(r)
	}
	return SpreadOf(values)
}

// Verdict is the sentence that names the largest stage and the setting that bears on it.
type Verdict struct {
	// Largest is the zero Label if no time was recorded. Its name opens the sentence.
	Largest Label
	// Rest follows the name.
	Rest string
}

func (v Verdict) String() string { return v.Largest.Name + v.Rest }

func verdictOn(stages telemetry.Breakdown, ttft float64, subject, engine string) Verdict {
	var largest Segment
	for _, segment := range Stack(stages, ttft) {
		if segment.Milliseconds > largest.Milliseconds {
			largest = segment
		}
	}
	if largest.Milliseconds == 0 {
		return Verdict{Rest: "No request was answered, so there is no time to first token to explain."}
	}
	if largest.Stage == StageUntold {
		return Verdict{Rest: "A client cannot see the stages: " + largest.Advice + "."}
	}
	return Verdict{largest.Label, fmt.Sprintf(" is the largest stage, %s of %s (%s of %s): %s.",
		Share(largest.Size), subject, Duration(largest.Milliseconds), Duration(ttft), adviceFor(largest.Label, engine))}
}
