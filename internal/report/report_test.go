package report

import (
	"encoding/json/v2"
	"fmt"
	"math"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"
	"time"

	"baton/internal/bench"
	"baton/internal/report/view"
	"baton/internal/telemetry"
)

// tensorRTEntry has the shape of TensorRT-LLM's: scheme in the addresses, null times, extra fields.
const tensorRTEntry = `{"ctx_server":"http://ctx:8001","gen_server":"http://gen:8002",` +
	`"disagg_server_arrival_time":100.000,"disagg_server_first_token_time":100.255,` +
	`"ctx_perf_metrics":{"request_id":3,"ctx_request_id":16778315512086529,"time_breakdown_metrics":{"step_metrics":[]},"perf_metrics":{"timing_metrics":` +
	`{"server_arrival_time":100.001,"arrival_time":100.003,"first_scheduled_time":100.007,"first_token_time":100.015,"server_first_token_time":null,"last_token_time":100.015}}},` +
	`"gen_perf_metrics":` + tensorRTWorkerEntry + `}`

const tensorRTWorkerEntry = `{"request_id":9,"ctx_request_id":16778315512086529,"perf_metrics":{"first_iter":4,"last_iter":9,"timing_metrics":` +
	`{"server_arrival_time":100.020,"arrival_time":100.031,"kv_cache_transfer_start":100.063,"kv_cache_transfer_end":100.191,"kv_cache_size":720896,` +
	`"first_scheduled_time":100.2,"first_token_time":100.25,"server_first_token_time":100.251,"last_token_time":100.9}}}`

var noon = time.Date(2026, 1, 2, 12, 0, 0, 0, time.UTC)

func record(id string, afterMs int, prefillMs float64) telemetry.Request {
	return telemetry.Request{
		ID: id, Start: noon.Add(time.Duration(afterMs) * time.Millisecond), Endpoint: "/v1/completions", Status: http.StatusOK,
		ContextWorker: "ctx:1", GenerationWorker: "gen:1", TTFT: prefillMs + 10, Total: prefillMs + 100,
		Stages: telemetry.Breakdown{telemetry.StagePrefill: prefillMs, telemetry.StageTransfer: 10},
	}
}

func toJSON(tb testing.TB, value any) string {
	tb.Helper()
	data, err := json.Marshal(value)
	if err != nil {
		tb.Fatal(err)
	}
	return string(data)
}

func savedRecords(tb testing.TB, requests ...telemetry.Request) string {
	return toJSON(tb, telemetry.Requests{Version: telemetry.RecordsVersion, Requests: requests})
}

func savedResult(tb testing.TB, label string, samples ...bench.Sample) string {
	return toJSON(tb, bench.Result{Version: bench.Version, Kind: bench.Kind, Label: label, Model: label, Runs: []bench.Run{{
		Start: noon, Rate: 2, Samples: samples, Summary: bench.Summary{ITLMs: bench.Spread{Count: 1, P99: 77}},
	}}})
}

func runsOf(t *testing.T, files ...string) []Run {
	t.Helper()
	var sources []Source
	for i, file := range files {
		source, err := Parse(fmt.Sprint("file", i), []byte(file))
		if err != nil {
			t.Fatal(err)
		}
		sources = append(sources, source)
	}
	return Runs(sources)
}

func drawn(t *testing.T, runs []Run) string {
	t.Helper()
	html, err := HTML(runs)
	if err != nil {
		t.Fatal(err)
	}
	return string(html)
}

func wantStages(t *testing.T, got, want telemetry.Breakdown) {
	t.Helper()
	for stage, ms := range want {
		if math.Abs(got[stage]-ms) > 0.001 || len(got) != len(want) {
			t.Fatalf("the stages are %v, want %v", got, want)
		}
	}
}

func wantText(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is not in:\n%.2000s", part, text)
		}
	}
}

func TestTensorRTMetricsAsArrayAndAsLines(t *testing.T) {
	for _, file := range []string{"[" + tensorRTEntry + "," + tensorRTEntry + "]", tensorRTEntry + "\n" + tensorRTEntry + "\n", "[" + tensorRTEntry + "][][" + tensorRTEntry + "]"} {
		runs := runsOf(t, file)
		if len(runs) != 1 || len(runs[0].Requests) != 2 {
			t.Fatalf("the runs are %+v, want one of two requests", runs)
		}
		wantStages(t, runs[0].Requests[0].Stages, telemetry.Breakdown{
			"router_queue": 1, "tokenize": 2, "context_queue": 4, "prefill": 8, "generation_preprocess": 16, "wait_for_room": 32, "transfer": 128, "first_byte": 64,
		})
		wantText(t, Verdicts(runs), "Transfer is the largest stage, 50% of the mean time to first token (128 ms of 255 ms): try schedule_style")
	}
}

func TestOneWorkersMetrics(t *testing.T) {
	wantStages(t, runsOf(t, "["+tensorRTWorkerEntry+"]")[0].Requests[0].Stages,
		telemetry.Breakdown{"generation_preprocess": 11, "wait_for_room": 32, "transfer": 128, "first_byte": 60})
}

func TestTensorRTLinesHaveTextIDsAStatusAndTheSendersTransfer(t *testing.T) {
	const line = `{"request_id":"r-7","status":"complete","perf_metrics":{"timing_metrics":{"arrival_time":5,"first_scheduled_time":5.001,` +
		`"first_token_time":5.003,"last_token_time":5.003,"kv_cache_transfer_start":5.01,"kv_cache_transfer_end":5.02}}}` + "\n"
	requests := runsOf(t, line+strings.Replace(line, "complete", "error", 1))[0].Requests
	wantStages(t, requests[0].Stages, telemetry.Breakdown{"context_queue": 1, "prefill": 2})
	if requests[0].ID != "r-7" || view.Failed(requests[0]) || !view.Failed(requests[1]) {
		t.Errorf("want r-7 answered and then failed, got %+v", requests)
	}
}

func TestBadFilesGetFileAndLine(t *testing.T) {
	good := toJSON(t, record("a", 0, 5))
	for file, want := range map[string]string{
		"":     "1: the file is empty",
		" \n":  "1: the file is empty",
		"[]\n": "1: it lists no request",
		tensorRTEntry + "\n" + tensorRTEntry[:90] + "\n":   "2: ",
		"[\n" + tensorRTEntry + ",\n" + tensorRTEntry[:90]: "3: it ends in the middle",
		"# HELP up\nup 1\n":                                                             "1: this is not JSON",
		tensorRTEntry + "\n\n<html>":                                                    "3: this is not JSON",
		"\n" + `{"timestamp":0,"input_length":6}`:                                       "2: this is JSON, but no request's metrics",
		"\n[" + tensorRTEntry + ",\n\n7]":                                               "4: this is JSON, but no request's metrics",
		"[\n{\"perf_metrics\":\n{\"first_iter\":\"x\"}}]":                               `3: the value of "first_iter" is of the wrong kind`,
		"\n" + `{"perf_metrics":{}}`:                                                    "2: the entry has no arrival time",
		"{\n\"version\":2,\"requests\":[]}":                                             `2: its format has version "2"`,
		"{\"kind\":\"baton-bench\",\n\"version\":9}":                                    `2: its format has version "9"`,
		savedResult(t, ""):                                                              "1: the result has no samples",
		"\n" + savedResult(t, "", bench.Sample{TTFTMs: -1}):                             "2: the sample's times are out of range",
		"\n{\"version\":1,\"requests\":[\n" + good + ",\n{}]}":                          "4: the request has no id",
		"\n" + strings.Replace(savedRecords(t, record("a", 0, 5)), ":15,", ":1500,", 1): "2: the request's times are out of range, or its stages do not add up",
	} {
		if _, err := Parse("saved.json", []byte(file)); err == nil || !strings.HasPrefix(err.Error(), "saved.json:"+want) {
			t.Errorf("%.60q gives %v, want saved.json:%s", file, err, want)
		}
	}
}

func TestRecordsDivideWhatTheClientMeasured(t *testing.T) {
	runs := runsOf(t, savedRecords(t, record("warm-up", 0, 5), record("a", 9, 40), record("a", 10, 20)), savedResult(t, "split",
		bench.Sample{RequestID: "a", TTFTMs: 53, TotalMs: 150}, bench.Sample{DueMs: 1, TTFTMs: 7, TotalMs: 9}, bench.Sample{DueMs: 2, TotalMs: 1, Error: "refused"}))
	if len(runs) != 2 || runs[0].Name != "split" || len(runs[1].Requests) != 1 || runs[1].Requests[0].ID != "warm-up" {
		t.Fatalf("the runs are %+v, want the bench's and the warm-up", runs)
	}
	wantStages(t, runs[0].Requests[0].Stages, telemetry.Breakdown{view.StageOutside: 3, "prefill": 40, "transfer": 10})
	wantStages(t, runs[0].Requests[1].Stages, telemetry.Breakdown{view.StageUntold: 7})
	wantText(t, drawn(t, runs), "Runs side by side", "77.0 ms", "1 failed", "file0, other requests")
}

func TestAClientAloneNamesNoStage(t *testing.T) {
	wantText(t, Verdicts(runsOf(t, savedResult(t, "peer", bench.Sample{TTFTMs: 7, TotalMs: 9}))), "peer: A client cannot see the stages", "--url")
}

func TestTimelinePutsOverlappingRequestsInLanes(t *testing.T) {
	workers := newTimeline([]telemetry.Request{record("a", 0, 50), record("b", 20, 50), record("c", 60, 50)}).Workers
	if len(workers) != 2 || workers[0].place != (place{"context", "ctx:1"}) || workers[1].place != (place{"generation", "gen:1"}) {
		t.Fatalf("the workers are %+v", workers)
	}
	if c := workers[0].Stays; c[0].Y == c[1].Y || c[0].Y != c[2].Y {
		t.Errorf("on the context worker a and c should share a lane, and b have another: %+v", c)
	}
	if g := workers[1].Stays[1].Segments; len(g) != 2 || g[1].Stage != telemetry.StageDecode || math.Abs(g[1].Start*220-80) > 1e-9 || g[1].Milliseconds != 90 {
		t.Errorf("b should decode from 80 ms to 170 ms of 220: %+v", g)
	}
}

func TestChartsAreBoundedAndSaySo(t *testing.T) {
	run := Run{Name: "long"}
	for i := range mostDrawn + 1 {
		run.Requests = append(run.Requests, telemetry.Request{Start: noon.Add(time.Duration(i)), Status: http.StatusOK})
	}
	html := drawn(t, []Run{run})
	if wantText(t, html, "only the last 5000", "<dd>5001"); strings.Count(html, `class="column"`) != mostDrawn {
		t.Errorf("%d bars are drawn", strings.Count(html, `class="column"`))
	}
}

func TestTextFromFilesStaysText(t *testing.T) {
	const markup = "\"><script>alert(1)</script>\x1b[2J"
	r := record(markup, 0, 5)
	r.ContextWorker, r.Flow, r.Stages = markup, markup, telemetry.Breakdown{markup: r.TTFT}
	runs := runsOf(t, savedRecords(t, r), savedResult(t, markup, bench.Sample{TTFTMs: 1}))
	if html := drawn(t, runs); strings.Contains(html, "<script") || !strings.Contains(html, "&lt;script&gt;alert(1)") {
		t.Error("the markup is not escaped")
	}
	if text, err := Explain(runs, markup); err != nil || strings.Contains(text+Verdicts(runs), "\x1b") {
		t.Errorf("the terminal gets %q, %v", text, err)
	}
}

func TestAcceptanceIsShownIfThereWereDrafts(t *testing.T) {
	r := record("a", 0, 5)
	if strings.Contains(drawn(t, runsOf(t, savedRecords(t, r))), "Drafts accepted") {
		t.Error("a run without drafts has an acceptance")
	}
	r.DraftTokens, r.AcceptedTokens = 8, 6
	runs := runsOf(t, savedRecords(t, r))
	wantText(t, drawn(t, runs), "Drafts accepted</dt><dd>75%")
	text, _ := Explain(runs, "a")
	wantText(t, text, "6 of 8 draft tokens accepted")
}

func TestExplain(t *testing.T) {
	runs := runsOf(t, savedRecords(t, record("a", 0, 5), record("b", 250, 30)))
	text, err := Explain(runs, "b")
	want := `request     b
arrived     2026-01-02 12:00:00.250 UTC at /v1/completions
context     ctx:1
generation  gen:1

Prefill                        30.00 ms   75%  ████████████████████████
Transfer                       10.00 ms   25%                          ████████
Time to first token            40.00 ms
Whole request                 130.00 ms

Prefill is the largest stage, 75% of its time to first token (30.0 ms of 40.0 ms): raise threads`
	if err != nil || !strings.HasPrefix(text, want) {
		t.Errorf("got %v and\n%s\nwant\n%s", err, text, want)
	}
	if _, err := Explain(runs, "c"); err == nil || !strings.Contains(err.Error(), `"c" among the 2`) {
		t.Errorf("an unknown id gives %v", err)
	}
}

func TestFetchFromAStandInRouter(t *testing.T) {
	standIn := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, ok := map[string]string{"": savedRecords(t, record("a", 0, 5)), "/idle": savedRecords(t), "/site": "<html>"}[strings.TrimSuffix(r.URL.Path, telemetry.RequestsPath)]
		if !ok {
			w.WriteHeader(http.StatusNotFound)
		}
		_, _ = fmt.Fprint(w, body)
	}))
	defer standIn.Close()
	source, err := Fetch(t.Context(), "me:secret@"+standIn.Listener.Addr().String()+"/v1/", "")
	if err != nil || len(source.Requests) != 1 || strings.Contains(source.Name, "secret") {
		t.Errorf("got %+v, %v", source, err)
	}
	for path, want := range map[string]string{"/idle": "has finished no request", "/site": "/baton/requests:1: this is not JSON", "/other": "save its /perf_metrics"} {
		if _, err := Fetch(t.Context(), standIn.URL+path, ""); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gives %v, want %q", path, err, want)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add("[" + tensorRTEntry + "]")
	f.Add(tensorRTWorkerEntry + "\n" + tensorRTWorkerEntry)
	f.Add(savedRecords(f, record("a", 0, 5)) + savedResult(f, "x", bench.Sample{RequestID: "a", TTFTMs: 20}))
	located, badLength := regexp.MustCompile(`^f:[1-9]\d*: `), regexp.MustCompile(`="[^"]*(NaN|Inf)%"`)
	f.Fuzz(func(t *testing.T, file string) {
		source, err := Parse("f", []byte(file))
		if err != nil {
			if !located.MatchString(err.Error()) {
				t.Fatalf("the error has no file and line: %v", err)
			}
			return
		}
		runs := Runs([]Source{source})
		if length := badLength.FindString(drawn(t, runs)); length != "" && !strings.Contains(file, "%") {
			t.Errorf("a chart has the length %s", length)
		}
		for _, run := range runs {
			for _, r := range run.Requests {
				wantText(t, explain(view.Follow(r)), "Time to first token")
			}
		}
	})
}
