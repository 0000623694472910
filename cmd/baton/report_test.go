package main

import (
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"baton/internal/testmodel"
	"baton/internal/testproc"
)

// download saves a route's answer as a user would with curl. With a body it posts.
func download(t *testing.T, url, body string) (path string, header http.Header) {
	t.Helper()
	request := func() (*http.Response, error) { return http.Get(url) }
	if body != "" {
		request = func() (*http.Response, error) { return http.Post(url, "application/json", strings.NewReader(body)) }
	}
	response, err := request()
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = response.Body.Close() }()
	answer, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode != http.StatusOK {
		t.Fatalf("%s answers %s: %s, %v", url, response.Status, answer, err)
	}
	return testproc.WriteFile(t, "saved.json", string(answer)), response.Header
}

func TestReportReadsARouterAndWhatWasSavedFromIt(t *testing.T) {
	t.Parallel()
	up := start(t, "up", testmodel.Dir(t, "llama"), "-c", testproc.WriteFile(t, "f.yaml", `port: 0
return_perf_metrics: true
perf_metrics_max_requests: 8
context_servers: {num_instances: 1, perf_metrics_max_requests: 8}
generation_servers: {num_instances: 1, perf_metrics_max_requests: 8}
`))
	url := up.URL()
	wantOneMessage(t, start(t, "report", "--url", url), "has finished no request yet")
	_, header := download(t, url+"/v1/completions", `{"model":"m","prompt":"Hello there","max_tokens":4,"stream":true}`)
	id := header.Get("X-Request-Id")
	explained := start(t, "report", "--url", url, "--request", id)
	if code := explained.Wait(); code != 0 || !strings.Contains(explained.Stdout(), id) || !strings.Contains(explained.Stdout(), "\nTransfer ") {
		t.Errorf("exit code %d and the explanation\n%s", code, explained.Stdout())
	}

	records, _ := download(t, url+"/baton/requests", "")
	metrics, _ := download(t, url+"/perf_metrics", "")
	page := filepath.Join(t.TempDir(), "report.html")
	written := start(t, "report", records, metrics, "--url", url, "-o", page)
	code := written.Wait()
	html, err := os.ReadFile(page)
	if code != 0 || err != nil || strings.Count(written.Stdout(), "is the largest stage") != 3 || strings.Count(string(html), `class="column"`) != 3 {
		t.Errorf("exit code %d, %v, and the output\n%s", code, err, written.Stdout())
	}

	for want, args := range map[string][]string{
		`no request has the id "other"`:   {records, "--request", "other"},
		"and no --output":                 {records, "--request", id, "-o", page},
		"is one of the files to read":     {records, "-o", records},
		"--output: cannot write":          {records, "-o", filepath.Join(page, "below")},
		`report.html:1: this is not JSON`: {page},
		"cannot read missing.json":        {"missing.json"},
		"name a router with --url":        {url},
	} {
		wantOneMessage(t, start(t, append([]string{"report"}, args...)...), want)
	}
}
