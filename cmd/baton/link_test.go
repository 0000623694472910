package main

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"baton/internal/testmodel"
	"baton/internal/testproc"
)

func startLink(t *testing.T, args ...string) *testproc.Process {
	t.Helper()
	cmd, link := isolated(t.TempDir(), "", args...), filepath.Join(t.TempDir(), linkName)
	if err := os.Symlink(cmd.Path, link); err != nil {
		t.Fatal(err)
	}
	cmd.Path, cmd.Args[0] = link, link
	return testproc.StartCommand(t, cmd)
}

// awaitAddress reads the file of --report_addr as a launch script does: by
// polling, and trusting the first content that it sees.
func awaitAddress(t *testing.T, path string) string {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(5 * time.Millisecond) {
		if data, err := os.ReadFile(path); err == nil {
			return strings.TrimSuffix(string(data), "\n")
		}
	}
	t.Fatalf("%s was not written", path)
	return ""
}

func TestALaunchScriptOfTensorRTLLM(t *testing.T) {
	t.Parallel()
	model, dir := testmodel.Dir(t, "llama"), t.TempDir()
	options := testproc.WriteFile(t, "worker.yaml", "max_batch_size: 1\nmax_seq_len: 50\ncache_transceiver_config: {backend: default}\n")
	context := startLink(t, model, "--backend", "pytorch", "--port", "0", "--report_addr", dir+"/context", "--server_role", "CONTEXT",
		"--extra_llm_api_options", options, "--set", "max_batch_size=3", "--max_batch_size", "2", "--max_seq_len", "100", "--no-telemetry")
	generation := startLink(t, "--port", "0", "--report_addr", dir+"/generation", "--log_level", "error", "--tp_size", "1", model)
	file := testproc.WriteFile(t, "disagg.yaml", fmt.Sprintf("port: 0\nbackend: pytorch\ncontext_servers: {urls: ['%s']}\ngeneration_servers: {urls: ['%s']}\n",
		awaitAddress(t, dir+"/context"), awaitAddress(t, dir+"/generation")))
	router := startLink(t, "disaggregated", "--config_file", file, "-s", "GENERATION_FIRST", "--metrics-log-interval", "5", "--report_addr", dir+"/router")

	if status, body := call(t, http.MethodPost, "http://"+awaitAddress(t, dir+"/router")+"/v1/completions", completion); status != http.StatusOK {
		t.Errorf("the router answers %d: %s", status, body)
	}
	context.WaitLog(`ready .* max_seq_len=100 max_batch_size=3 `)
	router.WaitLog(`the router applies no worker options \(backend\)`)
	if files := filesUnder(t, dir); len(files) != 3 || generation.Log() != "" {
		t.Errorf("the folder holds %v, and the log at level error is %q", files, generation.Log())
	}
}

func TestTheLinkHasOnlyTensorRTLLMsCommands(t *testing.T) {
	t.Parallel()
	wantOneMessage(t, startLink(t, "chat", "--port", "0"), "chat.*offline mode")
	wantOneMessage(t, startLink(t, "mm_embedding_serve", "m"), "is out of scope")
	help := startLink(t, "--help")
	if code := help.Wait(); code != 0 || !strings.Contains(help.Stdout(), "trtllm-serve [command]") {
		t.Errorf("exit code %d and help %q", code, help.Stdout())
	}
}

func TestAStaleAddressGoesBeforeAnythingStarts(t *testing.T) {
	t.Parallel()
	path := testproc.WriteFile(t, "address", "localhost:1\n")
	wantOneMessage(t, start(t, "serve", "org/absent", "--port", "0", "--report_addr", path), "offline mode")
	if left := filesUnder(t, filepath.Dir(path)); len(left) > 0 {
		t.Errorf("%v is left", left)
	}
}

func TestAWildcardIsReportedAsTheMachinesName(t *testing.T) {
	name, err := os.Hostname()
	if err != nil {
		t.Fatal(err)
	}
	for address, want := range map[string]string{"0.0.0.0:1": name + ":1", "[::]:1": name + ":1", "[::1]:1": "[::1]:1", "localhost:1": "localhost:1"} {
		if got, err := dialable(address); got != want || err != nil {
			t.Errorf("%s is reported as %s, %v; want %s", address, got, err, want)
		}
	}
}
