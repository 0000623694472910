package main

import (
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"baton/internal/testmodel"
	"baton/internal/testproc"
)

const completion = `{"model": "m", "prompt": "Hello there", "max_tokens": 4, "temperature": 0, "ignore_eos": true}`

func call(t *testing.T, method, url, body string) (status int, answer string) {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), method, url, strings.NewReader(body))
	if err != nil {
		t.Fatal(err)
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = response.Body.Close() }()
	data, err := io.ReadAll(response.Body)
	if err != nil {
		t.Fatal(err)
	}
	return response.StatusCode, string(data)
}

func wantServed(t *testing.T, up *testproc.Process) {
	t.Helper()
	status, answer := call(t, http.MethodPost, up.URL()+"/v1/completions", completion)
	if status != http.StatusOK || gjson.Get(answer, "usage.completion_tokens").Int() != 4 {
		t.Errorf("the router answers %d: %s", status, answer)
	}
}

func wantChildren(t *testing.T, up *testproc.Process, want ...string) {
	t.Helper()
	if got := slices.Sorted(maps.Keys(up.ChildPIDs())); !slices.Equal(got, want) {
		t.Errorf("up started %v, want %v", got, want)
	}
}

// freeAddresses returns addresses that were free a moment ago. Tests that use
// them must not run in parallel, or another test's port 0 could take one.
func freeAddresses(t *testing.T, n int) []string {
	t.Helper()
	addresses := make([]string, n)
	for i := range addresses {
		listener, _ := listen(t)
		defer func() { _ = listener.Close() }()
		addresses[i] = listener.Addr().String()
	}
	return addresses
}

func TestUpGivesEachSectionItsOptionsAndAddresses(t *testing.T) {
	t.Parallel()
	up := start(t, "up", testmodel.Dir(t, "llama"), "--max_seq_len", "100", "-c", testproc.WriteFile(t, "f.yaml", `port: 0
model: org/replaced
max_seq_len: 50
backend: pytorch
context_servers: {num_instances: 2, max_batch_size: 3}
generation_servers: {max_batch_size: 5}
`))
	wantServed(t, up)
	wantChildren(t, up, "context-0", "context-1", "generation-0", "router")
	up.WaitLog(`\[context-1\] ready .* max_seq_len=100 max_batch_size=3 `)
	up.WaitLog(`\[generation-0\] ready .* max_seq_len=100 max_batch_size=5 `)
	if n := strings.Count(up.Log(), "has no effect") + strings.Count(up.Log(), "applies no worker options"); n != 1 {
		t.Errorf("%d warnings, want the one about backend", n)
	}

	// With no key in the file, up makes one.
	_, held := call(t, http.MethodPost, up.ChildURL("context-0")+"/v1/completions", withParams(`{"request_type": "context_only"}`))
	params := strings.Replace(gjson.Get(held, "choices.0.disaggregated_params").Raw, "context_only", "generation_only", 1)
	if status, answer := call(t, http.MethodPost, up.ChildURL("generation-0")+"/v1/completions", withParams(params)); status != http.StatusUnauthorized {
		t.Errorf("an unsigned hand-over gets %d: %s", status, answer)
	}
}

func withParams(params string) string {
	return `{"disaggregated_params": ` + params + ", " + completion[1:]
}

func TestUpStartsOneWorkerForAnAddressInBothSections(t *testing.T) {
	const key = "hunter2"
	addresses := freeAddresses(t, 2)
	up := start(t, "up", "-l", "debug", "-c", testproc.WriteFile(t, "f.yaml", fmt.Sprintf(
		"port: 0\nmodel: %q\ninternal_request_auth_key: %s\ncontext_servers: {urls: ['%s']}\ngeneration_servers: {urls: ['%[3]s', '%s']}\n",
		testmodel.Dir(t, "llama"), key, addresses[0], addresses[1])))
	wantServed(t, up)
	wantChildren(t, up, "generation-1", "mixed-0", "router")
	up.WaitLog(`\[mixed-0\] ready url=http://` + addresses[0] + ` .*role=any`)
	shown := up.Log() + up.Stdout()
	for _, pid := range up.ChildPIDs() {
		shown += commandLine(t, pid)
	}
	if strings.Contains(shown, key) {
		t.Errorf("the key shows in %s", shown)
	}
}

func commandLine(t *testing.T, pid int) string {
	t.Helper()
	line, err := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
	if err != nil {
		line, err = exec.Command("ps", "-ww", "-o", "args=", "-p", strconv.Itoa(pid)).Output()
	}
	if err != nil {
		t.Fatal(err)
	}
	return string(line)
}

func TestUpWithNoContextWorkers(t *testing.T) {
	t.Parallel()
	for _, isBenchmark := range []string{"0", "1"} {
		cmd := isolated(t.TempDir(), "", "up", testmodel.Dir(t, "llama"), "--port", "0", "--context", "0")
		cmd.Env = append(cmd.Env, "TRTLLM_DISAGG_BENCHMARK_GEN_ONLY="+isBenchmark)
		up := testproc.StartCommand(t, cmd)
		wantServed(t, up)
		wantChildren(t, up, "generation-0", "router")
		if up.Stop(); strings.Contains(up.Log(), "benchmark") != (isBenchmark == "1") {
			t.Errorf("with the variable at %s, the log is %s", isBenchmark, up.Log())
		}
	}
}

func TestUpFindsABusyWorkerAddressBeforeTheDownload(t *testing.T) {
	t.Parallel()
	_, port := listen(t)
	file := testproc.WriteFile(t, "f.yaml", "port: 0\ngeneration_servers: {urls: ['127.0.0.1:"+port+"']}")
	wantOneMessage(t, start(t, "up", "org/absent", "-c", file), "generation-0: listen on 127.0.0.1:"+port+".*in use")
}

func TestEnvOverridesReachTheDownload(t *testing.T) {
	t.Parallel()
	file := testproc.WriteFile(t, "f.yaml", fmt.Sprintf("env_overrides: {HF_HUB_OFFLINE: 0, HF_ENDPOINT: %q}", newStandInHub(t).url))
	for _, command := range []string{"serve", "up"} {
		wantOneMessage(t, start(t, command, "org/gated", "--port", "0", "--config", file), "gated.*HF_TOKEN")
	}
}
