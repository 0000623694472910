package view

import (
	"math"
	"os"
	"regexp"
	"strings"
	"testing"

	"baton/internal/telemetry"
)

func TestEveryStageHasALabelAndAColourInTheRoutersOrder(t *testing.T) {
	all := telemetry.Breakdown{}
	for _, stage := range telemetry.Stages {
		all[stage] = 1
	}
	for i, label := range Labels(all) {
		if label.Stage != telemetry.Stages[i] || label.Name == string(label.Stage) || !strings.Contains(CSS, "[data-stage="+string(label.Stage)+"]") {
			t.Errorf("stage %d is %s, which has no colour or the label %+v", i, telemetry.Stages[i], label)
		}
	}
}

func TestAdviceNamesOnlyRealSettings(t *testing.T) {
	schema, err := os.ReadFile("../../../schema/disagg.schema.json")
	if err != nil {
		t.Fatal(err)
	}
	for _, label := range labels {
		for _, word := range regexp.MustCompile(`\b[a-z]+(_[a-z]+)+\b`).FindAllString(label.Advice, -1) {
			if word != "perf_metrics" && !strings.Contains(string(schema), `"`+word+`"`) {
				t.Errorf("the advice on %s names %s, which no config file takes", label.Stage, word)
			}
		}
	}
}

func TestSpreadAgreesWithNumPy(t *testing.T) {
	got := SpreadOf([]float64{40, 15, 50, 20, 35})
	if got.Mean != 32 || got.P50 != 35 || math.Abs(got.P90-46) > 1e-9 || math.Abs(got.P99-49.6) > 1e-9 || got.Max != 50 {
		t.Errorf("got %+v", got)
	}
}

func TestSummaryCountsSkippedStagesAndLeavesOutFailures(t *testing.T) {
	s := Summarize([]telemetry.Request{
		{Status: 200, TTFT: 100, Stages: telemetry.Breakdown{"prefill": 40, "transfer": 60}},
		{Status: 200, TTFT: 40, Stages: telemetry.Breakdown{"prefill": 40}},
		{Status: 502, TTFT: 9000, Stages: telemetry.Breakdown{"retry": 9000}},
	})
	if s.Count != 3 || s.Failed != 1 || len(s.Legend) != 3 || len(s.Stages) != 2 || s.Stages[1].Mean != 30 || s.TTFT.Max != 100 {
		t.Errorf("the summary is %+v", s)
	}
	if want := "Prefill is the largest stage, 57% of the mean time to first token (40.0 ms of 70.0 ms): raise threads"; !strings.HasPrefix(s.Verdict.String(), want) {
		t.Errorf("the verdict is %q, want %q", s.Verdict, want)
	}
	if got := Summarize([]telemetry.Request{{Status: 400}}).Verdict.String(); !strings.HasPrefix(got, "No request was answered") {
		t.Errorf("with only failures the verdict is %q", got)
	}
}

func TestFormats(t *testing.T) {
	for _, c := range [][2]string{
		{Duration(0), "0 ms"}, {Duration(0.126), "0.13 ms"}, {Duration(9.996), "10.0 ms"}, {Duration(999.6), "1.00 s"}, {Duration(123456), "123 s"},
		{Bytes(1023), "1023 B"}, {Bytes(720896), "704 KiB"}, {Bytes(3 << 29), "1.50 GiB"}, {Share(0), "0%"}, {Share(0.001), "<1%"}, {Share(1), "100%"},
	} {
		if c[0] != c[1] {
			t.Errorf("got %q, want %q", c[0], c[1])
		}
	}
}
