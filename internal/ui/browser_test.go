//go:build integration

package ui

import (
	"context"
	"fmt"
	"io"
	"math"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/tidwall/gjson"

	"baton/internal/telemetry"
	"baton/internal/testmodel"
	"baton/internal/testproc"
)

func TestMain(m *testing.M) { testproc.Main(m) }

const markup = `<img src=x>&amp;`

func startCluster(t *testing.T) *testproc.Process {
	t.Helper()
	yaml := fmt.Sprintf("served_model_name: '%s'\nreturn_perf_metrics: true\n", markup)
	return testproc.Start(t, "up", testmodel.Dir(t, "llama"), "--port", "0", "--config", testproc.WriteFile(t, "worker.yaml", yaml))
}

func records(t *testing.T, url string) []gjson.Result {
	t.Helper()
	response, err := http.Get(url + telemetry.RequestsPath)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		t.Fatal(err)
	}
	return gjson.GetBytes(body, "requests").Array()
}

func (b *tab) chat(message, limit string) {
	b.t.Helper()
	b.fill("#prompt", message)
	b.fill("#limit", limit)
	b.click("#send")
	b.await(`!send.disabled`)
}

func TestLivePageInChromium(t *testing.T) {
	up := startCluster(t)
	b := openTab(t, up.URL()+Path)
	if b.count(".worker .good") != 2 || !strings.Contains(b.text("#live"), "None yet") || strings.Contains(b.text(".workers"), "unknown") {
		t.Errorf("the idle page shows %s", b.text("#live"))
	}

	b.chat("Hello", "8")
	// The page samples, so now and then the first token ends the answer.
	for range 3 {
		if b.text("#answer") == "" {
			b.chat("Hello", "8")
		}
	}
	record := records(t, up.URL())[0]
	if b.text("#answer") == "" || b.text("#failure") != "" || b.text("#model") != markup || record.Get("status").Int() != http.StatusOK {
		t.Errorf("the chat box shows %q, and the record is %s", b.text("aside"), record)
	}
	path := b.text("#path")
	for _, want := range []string{record.Get("id").Str, record.Get("context_worker").Str, record.Get("generation_worker").Str, "Prefill", "Transfer", "is the largest stage"} {
		if !strings.Contains(path, want) {
			t.Errorf("%q is not in the path: %s", want, path)
		}
	}
	if got, want := b.count("[data-request] rect"), len(record.Get("stages_ms").Map()); got != want {
		t.Errorf("the recent request has %d stages, want %d", got, want)
	}

	b.chat(strings.Repeat("too long ", 5000), "8")
	if failure := b.text("#failure"); !strings.Contains(failure, "tokens") || b.count("[data-request] .bad") != 1 {
		t.Errorf("a refused chat shows %q and %s", failure, b.text("#live"))
	}
	b.click("[data-request]:last-child")
	b.await(fmt.Sprintf(`path.textContent.includes(%q)`, record.Get("id").Str))

	up.Signal(syscall.SIGINT)
	b.await(`connection.textContent.includes("does not answer")`)
	b.wantSound(up.URL())
}

// A tiny model cannot be made to write markup, so a stand-in router does. It also cuts the stream.
func TestAnswersStayTextInChromium(t *testing.T) {
	standIn := http.NewServeMux()
	standIn.Handle(Path, Handler(Source{
		Requests: func() []telemetry.Request { return []telemetry.Request{{ID: markup, GenerationWorker: markup}} },
		Workers:  func(context.Context) []telemetry.WorkerState { return []telemetry.WorkerState{{Address: markup}} },
	}))
	standIn.HandleFunc("/v1/models", func(w http.ResponseWriter, _ *http.Request) { _, _ = fmt.Fprint(w, `{"data":[{"id":"m"}]}`) })
	standIn.HandleFunc("/v1/chat/completions", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("X-Request-Id", markup)
		_, _ = fmt.Fprintf(w, `data: {"choices":[{"delta":{"content":%q}}]}`+"\n\n", markup)
	})
	server := httptest.NewServer(standIn)
	t.Cleanup(server.Close)
	b := openTab(t, server.URL+Path)
	b.chat("Hello", "8")
	if b.text("#answer") != markup || b.text("#failure") != "The answer was cut off." || !strings.Contains(b.text("#path"), markup) {
		t.Errorf("the chat box shows %q", b.text("aside"))
	}
	b.wantSound(server.URL)
}

func TestReportInChromium(t *testing.T) {
	url, dir := startCluster(t).URL(), t.TempDir()
	result, page := filepath.Join(dir, "bench.json"), filepath.Join(dir, "report.html")
	for _, args := range [][]string{
		{"bench", "--url", url, "-n", "6", "--concurrency", "2", "--input", "8", "--output", "4", "--json", result},
		{"chat", "--url", url, "--max_tokens", "4", "Hello"},
		{"report", result, "--url", url, "-o", page},
	} {
		if code := testproc.Start(t, args...).Wait(); code != 0 {
			t.Fatalf("baton %s ended with %d", args[0], code)
		}
	}
	b := openTab(t, "file://"+page)
	if b.count("#comparison a") != 2 || b.count("#run-0 .column") != 6 || b.count("#run-0 .timeline svg[role=img]") != 2 {
		t.Errorf("want two runs, the first with six bars and two workers: %s", b.text("main"))
	}
	if !strings.Contains(b.text("#run-0 h2"), markup) || !strings.Contains(b.text("#run-0 .verdict"), "is the largest stage") {
		t.Errorf("the first run shows %s", b.text("#run-0"))
	}
	// As the browser lays it out, the chat's bar has its stages in proportion, each in its own colour.
	all := records(t, url)
	chat := all[len(all)-1]
	bar := b.eval(`[...document.querySelectorAll("#run-1 .column:last-of-type rect")].map(r => ({stage: r.dataset.stage, height: r.getBBox().height, fill: getComputedStyle(r).fill}))`).Array()
	height, fills := 0.0, map[string]bool{}
	for _, piece := range bar {
		height, fills[piece.Get("fill").Str] = height+piece.Get("height").Num, true
	}
	for _, piece := range bar {
		if want := chat.Get("stages_ms."+piece.Get("stage").Str).Num / chat.Get("ttft_ms").Num; math.Abs(piece.Get("height").Num/height-want) > 0.01 {
			t.Errorf("%s of a bar %.1f high should be %.2f of it", piece, height, want)
		}
	}
	if height == 0 || len(fills) != len(chat.Get("stages_ms").Map()) {
		t.Errorf("the bar is %v for %s", bar, chat)
	}
	b.wantSound("file://" + page)
}
