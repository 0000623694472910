package bench

import (
	"cmp"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// JSON returns the result as it is saved. Bytes of a server's that are not UTF-8 are replaced.
func (r Result) JSON() ([]byte, error) {
	data, err := json.Marshal(r, jsontext.AllowInvalidUTF8(true))
	return append(data, '\n'), err
}

// Table returns a result that has runs, for reading in a terminal.
func (r Result) Table() string {
	var t table
	t.line("%s at %s%s", r.Model, r.URL, r.Endpoint)
	t.line("%s; seed %d\n", r.Workload, r.Seed)
	if r.Sweep != nil {
		t.sweep(r)
	} else {
		t.run(r.Runs[0], r.Limits)
	}
	t.notes(r.Runs)
	return t.String()
}

type table struct{ strings.Builder }

func (t *table) line(format string, args ...any) { fmt.Fprintf(&t.Builder, format+"\n", args...) }

func (t *table) run(run Run, limits Limits) {
	s := run.Summary
	t.line("%-24s %9s %9s %9s %9s %9s", "Latency in ms", "mean", "p50", "p90", "p99", "max")
	t.spread("Time to first token", s.TTFTMs)
	t.spread("Inter-token latency", s.ITLMs)
	t.spread("Time per output token", s.TPOTMs)
	t.spread("Whole request", s.TotalMs)
	t.spread("Sent late by", s.LateMs)
	t.line("\nRequests    %d in %.2f s at %s; %d failed", s.Requests, s.DurationS, run.load(), s.Failed)
	t.line("Tokens      %d in (%d cached), %d out", s.InputTokens, s.CachedTokens, s.OutputTokens)
	t.line("Throughput  %.2f requests/s, %.1f output tokens/s, %.1f input tokens/s", s.RequestsPerS, s.OutputTokensPerS, s.InputTokensPerS)
	if limits == (Limits{}) {
		t.line("Goodput     the same, since no limit such as --max_ttft is set")
		return
	}
	t.line("Goodput     %.2f requests/s, %.1f output tokens/s: %d of %d within %s", s.GoodputPerS, s.GoodTokensPerS, s.Good, s.Requests, limits)
}

func (t *table) spread(name string, s Spread) {
	if s.Count > 0 {
		t.line("%-24s %9.1f %9.1f %9.1f %9.1f %9.1f", name, s.Mean, s.P50, s.P90, s.P99, s.Max)
	}
}

func (t *table) sweep(r Result) {
	t.line("%8s %9s %12s %12s %11s %9s %10s", "Rate/s", "Good", "TTFT p50 ms", "TTFT p99 ms", "ITL p99 ms", "Tokens/s", "Goodput/s")
	for _, run := range slices.SortedFunc(slices.Values(r.Runs), func(a, b Run) int { return cmp.Compare(a.Rate, b.Rate) }) {
		s, verdict := run.Summary, "fails"
		if run.Interrupted {
			verdict = "interrupted"
		} else if r.Sweep.passes(run) {
			verdict = "passes"
		}
		t.line("%8.4g %9s %12.1f %12.1f %11.1f %9.1f %10.2f  %s", run.Rate, fmt.Sprintf("%d/%d", s.Good, s.Requests),
			s.TTFTMs.P50, s.TTFTMs.P99, s.ITLMs.P99, s.OutputTokensPerS, s.GoodputPerS, verdict)
	}
	goal := fmt.Sprintf("%.4g%% of the requests within %s", 100*r.Sweep.Attainment, r.Limits)
	switch {
	case r.Sweep.HighestRate == 0:
		t.line("\nNo rate that was tried kept %s: loosen the limits, or start from a lower --rate.", goal)
	case r.Sweep.LowestFailedRate == 0:
		t.line("\nEvery rate up to %.4g/s kept %s: raise --requests, so that a queue can build up.", r.Sweep.HighestRate, goal)
	default:
		t.line("\nThe highest rate that kept %s is %.4g/s.", goal, r.Sweep.HighestRate)
	}
}

// shownErrors is how many kinds of failure the table lists. The JSON has them all.
const shownErrors = 5

// notes says what the figures do not cover.
func (t *table) notes(runs []Run) {
	failures, uncounted := map[string]int{}, 0
	for _, run := range runs {
		uncounted += run.Summary.Uncounted
		for _, s := range run.Samples {
			if s.Error != "" {
				failures[s.Error]++
			}
		}
	}
	if runs[len(runs)-1].Interrupted {
		t.line("Interrupted: requests that had not ended are left out.")
	}
	if uncounted > 0 {
		t.line("%d replies had no usage: their input is not counted, and each chunk counts as one token.", uncounted)
	}
	causes := slices.SortedFunc(maps.Keys(failures), func(a, b string) int { return cmp.Or(failures[b]-failures[a], cmp.Compare(a, b)) })
	for _, cause := range causes[:min(len(causes), shownErrors)] {
		t.line("%d failed: %q", failures[cause], cause)
	}
	if len(causes) > shownErrors {
		t.line("%d more causes of failure are in the JSON.", len(causes)-shownErrors)
	}
}

func (r Run) load() string {
	if r.Concurrency > 0 {
		return fmt.Sprintf("concurrency %d", r.Concurrency)
	}
	return fmt.Sprintf("rate %.4g/s", r.Rate)
}

func (l Limits) String() string {
	var parts []string
	names := []string{"TTFT", "p99 ITL", "TPOT", "total"}
	for i, ms := range []float64{l.TTFTMs, l.ITLMs, l.TPOTMs, l.TotalMs} {
		if ms > 0 {
			parts = append(parts, fmt.Sprintf("%s %v ms", names[i], ms))
		}
	}
	return strings.Join(parts, ", ")
}
