//go:build linux

package main

import (
	"encoding/json/jsontext"
	"fmt"
	"strings"
	"time"

	"baton/internal/text/tokenizer"
)

func printTokens(dir string, text *corpus) error {
	t, err := tokenizer.Load(dir)
	if err != nil {
		return err
	}
	prompt, err := jsontext.AppendUnquote(nil, fmt.Appendf(nil, `"%s"`, text.passage(0, longBytes)))
	if err == nil {
		fmt.Printf("A long prompt has %d bytes and %d tokens.\n", len(prompt), len(t.Encode(string(prompt), true)))
	}
	return err
}

type column struct {
	heading string
	cell    func(figures) string
}

func microseconds(d time.Duration) string { return fmt.Sprintf("%.0f", d.Seconds()*1e6) }

// added is by how much a quantile of the time to a whole answer is later through the router.
func added(quantile float64) func(figures) string {
	at := func(p phase) time.Duration { return p.latencies[int(quantile*float64(len(p.latencies)))] }
	return func(f figures) string { return fmt.Sprintf("%.2f", (at(f.steady)-at(f.direct)).Seconds()*1e3) }
}

func columnsOf(w workload) []column {
	steadyCPU := func(f figures) string { return microseconds(f.steady.cpu) }
	memory := column{"MB, idle / most", func(f figures) string { return fmt.Sprintf("%.0f / %.0f", f.idleMegabytes, f.peakMegabytes) }}
	if w.rate > 0 {
		return []column{{"CPU µs a request", steadyCPU}, {"Most open", func(f figures) string { return fmt.Sprint(f.mostOpen) }}, memory}
	}
	columns := []column{
		{"Peak requests/s", func(f figures) string { return fmt.Sprintf("%.0f", f.peak.rate) }},
		{"CPU µs at peak", func(f figures) string { return microseconds(f.peak.cpu) }},
		{"CPU µs at half", steadyCPU}, {"Added ms, p50", added(0.5)}, {"Added ms, p99", added(0.99)}, memory,
	}
	if w.sharedBytes > 0 {
		columns = append(columns, column{"Same worker again", func(f figures) string { return fmt.Sprintf("%.0f%%, %d in use", 100*f.followed, f.readersUsed) }})
	}
	return columns
}

func printHeading(w workload) {
	fmt.Printf("\n%s: %s\n\n| Fleet  | Router        |", w.name, w.about)
	for _, c := range columnsOf(w) {
		fmt.Printf(" %s |", c.heading)
	}
	fmt.Printf("\n| --- | --- |%s\n", strings.Repeat(" ---: |", len(columnsOf(w))))
}

func printRow(t trial, f figures, err error) {
	fmt.Printf("| %-6s | %-13s |", t.fleet, t.router.name)
	for _, c := range columnsOf(t.workload) {
		cell := "failed"
		if err == nil {
			cell = c.cell(f)
		}
		fmt.Printf(" %*s |", len([]rune(c.heading)), cell)
	}
	fmt.Println()
}
