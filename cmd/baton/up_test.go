package main

import (
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"baton/internal/testmodel"
	"baton/internal/testproc"
)

// followCurlLine sends the request that up printed, after a real shell has
// split the line into words, and returns the answer.
func followCurlLine(t *testing.T, up *testproc.Process) gjson.Result {
	t.Helper()
	out, err := exec.Command("sh", "-c", `printf '%s\n' `+up.WaitStdout(`(?m)^  curl (.*)\n`)[1]).Output()
	words := strings.Split(strings.TrimSpace(string(out)), "\n")
	if err != nil || len(words) != 5 || words[1] != "-H" || words[3] != "-d" {
		t.Fatalf("the curl line has the words %q, %v", words, err)
	}
	response, err := http.Post(words[0], strings.TrimPrefix(words[2], "Content-Type: "), strings.NewReader(words[4]))
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode != http.StatusOK || gjson.GetBytes(body, "usage.completion_tokens").Int() == 0 {
		t.Fatalf("the curl line gets %s: %s, %v", response.Status, body, err)
	}
	return gjson.ParseBytes(body)
}

func TestUpDownloadsOnceServesAndStopsOnCtrlC(t *testing.T) {
	t.Parallel()
	hub, scratch := newStandInHub(t), t.TempDir()
	cmd := isolated(t.TempDir(), hub.url, "up", "org/tiny", "--port", "0", "--context", "2", "--chat",
		"--config", testproc.WriteFile(t, "worker.yaml", "max_batch_size: 3\nbackend: pytorch\n"))
	cmd.Dir, cmd.Env = scratch, append(cmd.Env, "TMPDIR="+scratch)
	up := testproc.StartCommand(t, cmd)

	if answer := followCurlLine(t, up); answer.Get("model").Str != "org/tiny" || answer.Get("object").Str != "chat.completion" {
		t.Errorf("the answer is %s", answer)
	}
	chatLine := up.WaitStdout(`(?m)^  (\S+ chat .*)\n`)[1]
	if out, err := exec.Command("sh", "-c", chatLine+" --max_tokens 2 Hi").CombinedOutput(); err != nil {
		t.Errorf("%s: %v: %s", chatLine, err, out)
	}
	for _, name := range []string{"context-0", "context-1", "generation-0"} {
		up.WaitLog(fmt.Sprintf(`\[%s\] ready url=http://127.0.0.1:.* role=%s .* max_batch_size=3 `, name, name[:len(name)-2]))
	}
	if downloads, warnings := hub.weightDownloads.Load(), strings.Count(up.Log(), "has no effect"); downloads != 1 || warnings != 1 {
		t.Errorf("%d downloads and %d warnings, want one of each", downloads, warnings)
	}

	up.Stop()
	wantNoChildren(t, up)
	if left := filesUnder(t, scratch); len(left) > 0 || len(up.ChildPIDs()) != 4 {
		t.Errorf("children %v left the files %v", up.ChildPIDs(), left)
	}
}

func TestUpPrintsACurlLineThatSuitsTheModel(t *testing.T) {
	t.Parallel()
	for name, args := range map[string][]string{
		"no chat template": {testmodel.Dir(t, "gpt2")},
		"no tokenizer":     {testmodel.Dir(t, "qwen2"), "--config", testproc.WriteFile(t, "worker.yaml", "load_format: dummy")},
	} {
		t.Run(name, func(t *testing.T) {
			const awkward = `it's "$HOME"`
			up := start(t, append([]string{"up", "--port", "0", "--log_level", "error", "--served_model_name", awkward}, args...)...)
			if answer := followCurlLine(t, up); answer.Get("model").Str != awkward || answer.Get("object").Str != "text_completion" {
				t.Errorf("the answer is %s", answer)
			}
			up.WaitStdout("The model has " + name)
			if up.Stop(); up.Log() != "" {
				t.Errorf("at level error the log is %q", up.Log())
			}
		})
	}
}

func startUp(t *testing.T) *testproc.Process {
	t.Helper()
	up := start(t, "up", testmodel.Dir(t, "llama"), "--port", "0")
	up.URL()
	return up
}

func signalChild(t *testing.T, up *testproc.Process, name string, signal syscall.Signal) {
	t.Helper()
	pid, ok := up.ChildPIDs()[name]
	if !ok {
		t.Fatalf("up has no child %s", name)
	}
	if err := syscall.Kill(pid, signal); err != nil {
		t.Fatal(err)
	}
}

func TestChildrenEndWhenUpIsKilled(t *testing.T) {
	t.Parallel()
	up := startUp(t)
	up.Kill()
	// They are not this process's children, so there is no event to wait for.
	deadline := time.Now().Add(time.Minute)
	for _, pid := range up.ChildPIDs() {
		for isRunning(pid) && time.Now().Before(deadline) {
			time.Sleep(10 * time.Millisecond)
		}
	}
	wantNoChildren(t, up)
}

func TestUpEndsWithItsRouter(t *testing.T) {
	t.Parallel()
	up := startUp(t)
	signalChild(t, up, "router", syscall.SIGTERM)
	wantOneMessage(t, up, `router \(pid \d+\) ended unexpectedly`)
}

func TestCtrlCEndsAChildThatIsStuck(t *testing.T) {
	t.Parallel()
	up := startUp(t)
	signalChild(t, up, "context-0", syscall.SIGSTOP)
	up.Stop()
	wantNoChildren(t, up)
}

func TestCtrlCDuringStartUp(t *testing.T) {
	t.Parallel()
	for _, command := range []string{"serve", "up"} {
		hub := newStandInHub(t)
		downloading := testproc.StartCommand(t, isolated(t.TempDir(), hub.url, command, "org/stalled", "--port", "0"))
		select {
		case <-hub.stalled:
		case <-time.After(time.Minute):
			t.Fatal("the download did not begin")
		}
		downloading.Stop()
	}
	loading := start(t, "up", testmodel.Dir(t, "llama"), "--port", "0")
	loading.WaitLog("started")
	loading.Stop()
	wantNoChildren(t, loading)
}
