//go:build integration

package main

import (
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"baton/internal/testmodel"
	"baton/internal/testproc"
)

const deployDir = "../../deploy/"

func deployed(t *testing.T, name string) string {
	t.Helper()
	data, err := os.ReadFile(deployDir + name)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func promtool(t *testing.T, input string, args ...string) (output string, passed bool) {
	t.Helper()
	cmd := exec.Command("promtool", args...)
	cmd.Stdin = strings.NewReader(input)
	out, err := cmd.CombinedOutput()
	if cmd.ProcessState == nil {
		t.Fatalf("install Prometheus: %v", err)
	}
	return string(out), err == nil
}

// pageAt is empty if nothing answers.
func pageAt(address string) string {
	response, err := http.Get(address)
	if err != nil {
		return ""
	}
	defer func() { _ = response.Body.Close() }()
	body, _ := io.ReadAll(response.Body)
	return string(body)
}

// startPrometheus runs the shipped config, with the cluster's addresses and a quick scrape.
func startPrometheus(t *testing.T, up *testproc.Process) (query func(string) gjson.Result) {
	t.Helper()
	host := func(name string) string { return strings.TrimPrefix(up.ChildURL(name), "http://") }
	rules, err := filepath.Abs(deployDir + "alerts.yml")
	if err != nil {
		t.Fatal(err)
	}
	config := strings.NewReplacer("localhost:8000", host("router"), "localhost:8001", host("context-0"), "localhost:8002", host("generation-0"),
		"15s", "1s", "alerts.yml", rules).Replace(deployed(t, "prometheus.yml"))
	address := freeAddresses(t, 1)[0]
	testproc.StartCommand(t, exec.Command("prometheus", "--config.file", testproc.WriteFile(t, "prometheus.yml", config),
		"--storage.tsdb.path", t.TempDir(), "--web.listen-address", address))
	return func(expression string) gjson.Result {
		return gjson.Parse(pageAt("http://" + address + "/api/v1/query?query=" + url.QueryEscape(expression)))
	}
}

func TestPrometheusScrapesAClusterAndFillsTheDashboard(t *testing.T) {
	t.Parallel()
	up := start(t, "up", testmodel.Dir(t, "llama"), "--port", "0")
	router := up.URL()
	query := startPrometheus(t, up)

	// An alert's expression is empty while all is well, so each series in it is asked for instead.
	wanted := regexp.MustCompile(`\b[a-z]+(_[a-z]+)+(\{.*?\})?[\[ ]`).FindAllString(strings.Join(regexp.MustCompile(`expr: .*`).FindAllString(deployed(t, "alerts.yml"), -1), "\n"), -1)
	for i, series := range wanted {
		wanted[i] = series[:len(series)-1]
	}
	panels := gjson.Get(deployed(t, "grafana-dashboard.json"), "panels.#.targets.#.expr|@flatten").Array()
	if len(wanted) < 8 || len(panels) < 20 {
		t.Fatalf("found only %d series in the alerts and %d queries in the dashboard", len(wanted), len(panels))
	}
	for _, expression := range panels {
		wanted = append(wanted, strings.ReplaceAll(expression.Str, "$__rate_interval", "1m"))
	}
	wanted = append(wanted, `count(up{job="baton"} == 1) == 3`, `baton_router_worker_up{role="generation"}`)

	// Rates need traffic between two scrapes.
	deadline := time.Now().Add(2 * time.Minute)
	for tick := time.Tick(500 * time.Millisecond); len(wanted) > 0; <-tick {
		if start(t, "chat", "--url", router, "--max_tokens", "8", fmt.Sprint(time.Now().UnixMilli())).Wait() != 0 {
			t.Fatal("the chat failed")
		}
		for len(wanted) > 0 && hasNumber(query(wanted[0])) {
			wanted = wanted[1:]
		}
		if len(wanted) > 0 && time.Now().After(deadline) {
			t.Fatalf("%s gives no data: %s", wanted[0], query(wanted[0]))
		}
	}
	if alerts := query("ALERTS"); alerts.Get("data.result.#").Raw != "0" {
		t.Errorf("a healthy cluster has the alerts %s", alerts)
	}
	for _, name := range []string{"router", "context-0", "generation-0"} {
		page := pageAt(up.ChildURL(name) + "/prometheus/metrics")
		if output, passed := promtool(t, page, "check", "metrics"); !passed || !strings.Contains(page, "baton_") {
			t.Errorf("promtool on the metrics of %s:\n%s", name, output)
		}
	}
}

func hasNumber(answer gjson.Result) bool {
	return answer.Get(`data.result.#(value.1!="NaN")`).Exists()
}

func TestPromtoolPassesTheConfigAndEveryAlertFires(t *testing.T) {
	t.Parallel()
	const cases = "testdata/alerts_test.yml"
	for _, args := range [][]string{{"check", "config", deployDir + "prometheus.yml"}, {"check", "rules", deployDir + "alerts.yml"}, {"test", "rules", cases}} {
		if output, passed := promtool(t, "", args...); !passed {
			t.Errorf("promtool %s:\n%s", args, output)
		}
	}
	tested, err := os.ReadFile(cases)
	if err != nil {
		t.Fatal(err)
	}
	for _, alert := range regexp.MustCompile(`alert: (\w+)`).FindAllStringSubmatch(deployed(t, "alerts.yml"), -1) {
		if !strings.Contains(string(tested), alert[1]) {
			t.Errorf("%s has no case for %s", cases, alert[1])
		}
	}
}
