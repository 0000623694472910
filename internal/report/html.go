package report

import (
	"bytes"
	"cmp"
	_ "embed"
	"slices"

	"baton/internal/report/view"
	"baton/internal/telemetry"
	"baton/internal/version"
)

const (
	// mostDrawn bounds the requests in a run's charts, which a browser has to hold. Its figures cover all.
	mostDrawn     = 5000
	slowestListed = 5
)

//go:embed report.html
var pageText string

var templates = view.Parse(pageText)

type page struct {
	Version  string
	Sections []section
	// Legend and HasClient describe the table that sets the runs side by side.
	Legend    []view.Label
	HasClient bool
}

type section struct {
	Run
	Summary view.Summary
	// MeanBar is on one scale for all sections.
	MeanBar  []view.Segment
	Columns  columns
	Timeline timeline
	Slowest  []view.Row
}

// HTML draws runs as one page, which has no script and loads nothing.
func HTML(runs []Run) ([]byte, error) {
	p := page{Version: version.String()}
	longest, stages := 0.0, telemetry.Breakdown{}
	for _, run := range runs {
		s := newSection(run)
		for stage := range s.Summary.Means {
			stages[stage] = 0
		}
		longest, p.HasClient = max(longest, s.Summary.TTFT.Mean), p.HasClient || run.Client != nil
		p.Sections = append(p.Sections, s)
	}
	p.Legend = view.Labels(stages)
	for i, s := range p.Sections {
		p.Sections[i].MeanBar = view.Stack(s.Summary.Means, longest)
	}
	var html bytes.Buffer
	err := templates.ExecuteTemplate(&html, "report", p)
	return html.Bytes(), err
}

func newSection(run Run) section {
	drawn := run.Requests[max(0, len(run.Requests)-mostDrawn):]
	slowest := slices.DeleteFunc(slices.Clone(run.Requests), view.Failed)
	slices.SortStableFunc(slowest, func(a, b telemetry.Request) int { return cmp.Compare(b.TTFT, a.TTFT) })
	return section{
		Run: run, Summary: view.Summarize(run.Requests), Columns: newColumns(drawn), Timeline: newTimeline(drawn),
		Slowest: view.Rows(slowest[:min(len(slowest), slowestListed)]),
	}
}
