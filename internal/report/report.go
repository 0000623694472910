// Package report explains where requests' time went, as one HTML file or as text. It reads a live
// router, saved metrics and bench results. Names, colours and percentiles are package view's.
package report

import (
	"fmt"
	"maps"
	"net/http"
	"slices"
	"time"

	"baton/internal/bench"
	"baton/internal/report/view"
	"baton/internal/telemetry"
)

// Source is what one file or router held.
type Source struct {
	Name     string
	Requests []telemetry.Request
	Results  []bench.Result
}

// Run is a set of requests that is summed up together, in the order of their arrival.
type Run struct {
	Name string
	// About says what was sent, if that is known.
	About    string
	Requests []telemetry.Request
	// Client is what a load generator measured, or nil.
	Client *bench.Summary
}

// Runs makes a run of each bench run, and of each source's other requests. A record of a request
// that a bench sent moves to that bench's run, where it divides the time that the client measured.
func Runs(sources []Source) []Run {
	records := map[string]telemetry.Request{}
	for _, source := range sources {
		for _, r := range source.Requests {
			// A worker's record has the same id as the router's, which encloses it.
			if r.TTFT >= records[r.ID].TTFT {
				records[r.ID] = r
			}
		}
	}
	delete(records, "")
	var runs []Run
	sent := map[string]bool{}
	for _, source := range sources {
		for _, result := range source.Results {
			for _, measured := range result.Runs {
				run := benchRun(source.Name, result, measured, records)
				for _, r := range run.Requests {
					sent[r.ID] = r.ID != ""
				}
				runs = append(runs, run)
			}
		}
	}
	for _, source := range sources {
		run := Run{Name: source.Name, Requests: slices.DeleteFunc(slices.Clone(source.Requests), func(r telemetry.Request) bool { return sent[r.ID] })}
		if len(run.Requests) < len(source.Requests) {
			run.Name += ", other requests"
		}
		if len(run.Requests) > 0 {
			runs = append(runs, run)
		}
	}
	for _, run := range runs {
		slices.SortStableFunc(run.Requests, func(a, b telemetry.Request) int { return a.Start.Compare(b.Start) })
	}
	return runs
}

func benchRun(file string, result bench.Result, measured bench.Run, records map[string]telemetry.Request) Run {
	load := fmt.Sprintf("%d at once", measured.Concurrency)
	if measured.Concurrency == 0 {
		load = fmt.Sprintf("%.3g requests/s", measured.Rate)
	}
	run := Run{Name: file, About: fmt.Sprintf("%s: %s; %s", result.Model, result.Workload, load), Client: &measured.Summary}
	if result.Label != "" {
		run.Name = result.Label
	}
	if len(result.Runs) > 1 {
		run.Name += ", " + load
	}
	if measured.Interrupted {
		run.About += "; stopped early"
	}
	for _, sample := range measured.Samples {
		run.Requests = append(run.Requests, seenByClient(measured.Start, sample, records[sample.RequestID]))
	}
	return run
}

// seenByClient lays a sample's times over the router's record, which is zero if there is none.
func seenByClient(start time.Time, sample bench.Sample, r telemetry.Request) telemetry.Request {
	rest := view.StageOutside
	if r.ID == "" {
		rest = view.StageUntold
		r = telemetry.Request{
			ID: sample.RequestID, Status: http.StatusOK,
			PromptTokens: sample.InputTokens, CachedTokens: sample.CachedTokens, CompletionTokens: sample.OutputTokens,
		}
	}
	if sample.Error != "" && !view.Failed(r) {
		r.Status = 0
	}
	stages := telemetry.Breakdown{}
	maps.Copy(stages, r.Stages)
	if sample.TTFTMs > r.TTFT {
		stages[rest], r.TTFT = sample.TTFTMs-r.TTFT, sample.TTFTMs
	}
	r.Stages, r.Total = stages, max(sample.TotalMs, r.TTFT)
	r.Start = start.Add(time.Duration(sample.DueMs * float64(time.Millisecond)))
	return r
}
