package report

import (
	"fmt"
	"math"
	"strings"
	"unicode"

	"baton/internal/report/view"
)

// barCells is the width of a request's time to first token in a terminal.
const barCells = 32

// Explain tells where the time of the request with id went, for a terminal. A request with a list
// of prompts gets a part for each.
func Explain(runs []Run, id string) (string, error) {
	var parts []string
	searched := 0
	for _, run := range runs {
		searched += len(run.Requests)
		for _, r := range run.Requests {
			if r.ID == id {
				parts = append(parts, explain(view.Follow(r)))
			}
		}
	}
	if len(parts) == 0 {
		return "", fmt.Errorf("no request has the id %q among the %d on record: give a response's X-Request-Id header; a router keeps only its latest finished requests", id, searched)
	}
	return strings.Join(parts, "\n"), nil
}

func explain(j view.Journey) string {
	var text strings.Builder
	line := func(format string, args ...any) { text.WriteString(printable(fmt.Sprintf(format, args...)) + "\n") }
	field := func(name, value string) {
		if value != "" {
			line("%-12s%s", name, value)
		}
	}
	field("request", j.ID)
	if j.PromptIndex > 0 {
		field("prompt", fmt.Sprint(j.PromptIndex))
	}
	if j.Endpoint != "" { // only the router's own records have one, and a real date
		field("arrived", j.Start.UTC().Format("2006-01-02 15:04:05.000 MST")+" at "+j.Endpoint)
	}
	field("trace", j.TraceID)
	field("context", j.ContextWorker)
	field("generation", j.GenerationWorker)
	field("details", j.Facts)
	line("")
	for _, step := range j.Steps {
		line("%-25s%11.2f ms %5s  %s", step.Name, step.Milliseconds, view.Share(step.Size), bar(step))
	}
	line("%-25s%11.2f ms", "Time to first token", j.TTFT)
	line("%-25s%11.2f ms", "Whole request", j.Total)
	line("")
	line("%s", j.Verdict)
	return text.String()
}

func bar(s view.Segment) string {
	cell := func(fraction float64) int { return int(math.Round(min(fraction, 1) * barCells)) }
	start, end := cell(s.Start), cell(s.Start+s.Size)
	if start == end {
		return strings.Repeat(" ", start) + "▏"
	}
	return strings.Repeat(" ", start) + strings.Repeat("█", end-start)
}

// Verdicts has a line for each run, for a terminal.
func Verdicts(runs []Run) string {
	var text strings.Builder
	for _, run := range runs {
		text.WriteString(printable(fmt.Sprintf("%s: %s", run.Name, view.Summarize(run.Requests).Verdict)) + "\n")
	}
	return text.String()
}

// printable keeps a file's text from steering the terminal.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return unicode.ReplacementChar
		}
		return r
	}, text)
}
