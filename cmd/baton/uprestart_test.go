package main

import (
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"baton/internal/testcert"
	"baton/internal/testmodel"
	"baton/internal/testproc"
)

func TestUpRestartsAWorkerAtItsAddress(t *testing.T) {
	t.Parallel()
	up := startUp(t)
	for _, name := range []string{"generation-0", "context-0"} {
		url := up.ChildURL(name)
		signalChild(t, up, name, syscall.SIGKILL)
		up.WaitLog(`(?s)\[` + name + `\] restarting .*ran out of memory.*\[` + name + `\] ready url=` + regexp.QuoteMeta(url) + ` `)
	}
	testproc.Until(t, "the router answers", func() bool {
		return start(t, "chat", "--url", up.URL(), "--max_tokens", "2", "Hi").Wait() == 0
	})
	up.Stop()
	wantNoChildren(t, up)
}

func TestUpGivesUpOnAWorkerThatCannotStart(t *testing.T) {
	t.Parallel()
	model := testmodel.Copy(t, "llama")
	up := start(t, "up", model, "--port", "0")
	up.URL()
	if err := os.Remove(filepath.Join(model, "config.json")); err != nil {
		t.Fatal(err)
	}
	signalChild(t, up, "generation-0", syscall.SIGKILL)
	wantOneMessage(t, up, `gave up on generation-0, which failed to start 5 times in a row: .*config\.json`)
}

func TestAFrozenChildEndsWhenUpIsKilled(t *testing.T) {
	t.Parallel()
	up := startUp(t)
	signalChild(t, up, "context-0", syscall.SIGSTOP)
	up.Kill()
	for name, pid := range up.ChildPIDs() {
		testproc.Until(t, name+" has ended", func() bool { return !isRunning(pid) })
	}
}

func TestUpWithKeysTLSAndDiscovery(t *testing.T) {
	t.Parallel()
	const key = "key-of-a-client"
	file := testcert.New(t).YAML() + "api_keys: [" + key + "]\ndisagg_cluster: {cluster_name: up}\ncontext_servers: {num_instances: 1}\n"
	up := start(t, "up", testmodel.Dir(t, "llama"), "--port", "0", "-c", testproc.WriteFile(t, "disagg.yaml", file))
	chat := exec.Command("sh", "-c", up.WaitStdout(`(?m)^  (SSL_CERT_FILE=.* chat --url https:.*)\n`)[1]+" --max_tokens 2 Hi")
	chat.Env = append(os.Environ(), "BATON_API_KEY="+key)
	if out, err := chat.CombinedOutput(); err != nil {
		t.Errorf("the chat line: %v: %s", err, out)
	}
	up.WaitLog(`\[generation-0\] registered`)
	up.Stop()
	if shown := up.Log() + up.Stdout(); strings.Contains(shown, key) || !strings.Contains(shown, "$BATON_API_KEY") {
		t.Errorf("up shows the key, or does not say how to send it:\n%s", shown)
	}
}

func TestUpRefusesCertificatesThatTheRouterWouldNotTrust(t *testing.T) {
	t.Parallel()
	files := testcert.New(t)
	files.CA = testcert.New(t).CA
	up := start(t, "up", testmodel.Dir(t, "llama"), "--port", "0", "-c", testproc.WriteFile(t, "worker.yaml", files.YAML()))
	wantOneMessage(t, up, `the router would not trust context-0: .*unknown authority`)
}

func TestUpFinishesAStreamOnSIGTERM(t *testing.T) {
	t.Parallel()
	up := startUp(t)
	response, err := http.Post(up.URL()+"/v1/completions", "application/json",
		strings.NewReader(`{"model": "m", "prompt": [7], "max_tokens": 1000, "ignore_eos": true, "stream": true}`))
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = response.Body.Close() }()
	up.Signal(syscall.SIGTERM)
	if events, err := io.ReadAll(response.Body); err != nil || !strings.HasSuffix(string(events), "data: [DONE]\n\n") || up.Wait() != 0 {
		t.Errorf("the stream ends with %q, %v", events[max(0, len(events)-200):], err)
	}
	wantNoChildren(t, up)
}
