package main

import (
	"encoding/json/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"baton/internal/bench"
	"baton/internal/testmodel"
	"baton/internal/testproc"
)

func benchResult(t *testing.T, data string) bench.Result {
	t.Helper()
	var result bench.Result
	if err := json.Unmarshal([]byte(data), &result); err != nil || result.Version != bench.Version || len(result.Runs) != 1 {
		t.Fatalf("not a result of one run (%v): %s", err, data)
	}
	return result
}

func TestBenchStartsMeasuresAndStopsACluster(t *testing.T) {
	t.Parallel()
	saved := filepath.Join(t.TempDir(), "result.json")
	p := start(t, "bench", "-c", testproc.WriteFile(t, "f.yaml", "port: 0\ncontext_servers: {num_instances: 1}\ngeneration_servers: {num_instances: 1}\n"),
		"--model", testmodel.Dir(t, "llama"), "--log_level", "info", "--json", saved,
		"-n", "4", "--seed", "1", "--token_ids", "300", "--prefix", "64", "--input", "10", "--output", "6", "--max_ttft", "1h")
	if code := p.Wait(); code != 0 || !strings.Contains(p.Stdout(), "4 of 4 within TTFT") {
		t.Fatalf("exit code %d and table:\n%s", code, p.Stdout())
	}
	wantChildren(t, p, "context-0", "generation-0", "router")
	wantNoChildren(t, p)
	data, err := os.ReadFile(saved)
	if err != nil {
		t.Fatal(err)
	}
	run := benchResult(t, string(data)).Runs[0]
	if s := run.Summary; s.InputTokens != 4*74 || s.CachedTokens != 3*64 || s.OutputTokens != 4*6 || s.TTFTMs.P50 <= 0 || run.Samples[0].RequestID == "" {
		t.Errorf("run %+v", run)
	}
	if said := start(t, "report", saved, "--request", run.Samples[0].RequestID); said.Wait() != 0 || !strings.Contains(said.Stdout(), "Prefill") {
		t.Errorf("the result has no stages:\n%s", said.Stdout())
	}
}

func TestBenchMeasuresAServerThatIsRunning(t *testing.T) {
	t.Parallel()
	url := start(t, "serve", testmodel.Dir(t, "llama"), "--port", "0", "--threads", "1").URL()
	p := start(t, "bench", "--url", url+"/v1", "-n", "3", "--rate", "100", "--turns", "2", "--input", "4-8", "--output", "3", "--json", "-")
	if code := p.Wait(); code != 0 {
		t.Fatalf("exit code %d", code)
	}
	if result := benchResult(t, p.Stdout()); result.Endpoint != "/v1/chat/completions" || result.Runs[0].Summary.OutputTokens != 18 {
		t.Errorf("result %+v", result)
	}

	tooLong := start(t, "bench", "--url", url, "-n", "2", "--mix", "1:4:2", "--mix", "1:5000:2")
	if code := tooLong.Wait(); code != 1 || !strings.Contains(tooLong.Log(), "1 of 2 requests failed") || !strings.Contains(tooLong.Stdout(), "status 400") {
		t.Errorf("exit code %d and table:\n%s", code, tooLong.Stdout())
	}
}

func TestBenchRefusesBadInputBeforeItSendsAnything(t *testing.T) {
	t.Parallel()
	cut := testproc.WriteFile(t, "cut.jsonl", `{"timestamp": 0, "input_length": 1, "output_length": 1}`+"\n"+`{"timest`)
	for args, want := range map[string]string{
		"":                                 `--url: "no address" is not an HTTP address`,
		"--trace " + cut:                   "cut.jsonl:2: the line is cut short",
		"--trace " + cut + ".absent":       "no such file",
		"--input 9-3":                      "MIN-MAX",
		"--mix 1:2":                        "WEIGHT:INPUT:OUTPUT",
		"--rate NaN":                       "--rate: NaN is out of range",
		"--rate 1 -n 1":                    "raise --requests",
		"--rate 1 --concurrency 2":         "do not go together",
		"-c f.yaml":                        "--config and --url do not go together",
		"--scale 2":                        "--scale needs --trace",
		"--sweep":                          "--sweep needs --max_ttft or",
		"--turns 2 --endpoint completions": "use chat",
		`--extra {"stream":false}`:         "stream is for baton bench to set",
		"--api_key_env BATON_TEST_NO_KEY":  "is not set",
		"--json " + cut + "/result.json":   "--json: cannot write",
	} {
		wantOneMessage(t, start(t, append([]string{"bench", "--url", "no address"}, strings.Fields(args)...)...), want)
	}
}
