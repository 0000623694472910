//go:build engines

package engines

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"baton/internal/api"
	"baton/internal/testproc"
)

func TestMain(m *testing.M) { testproc.Main(m) }

// startTimeout is long since vLLM takes minutes to import on a small machine.
const startTimeout = 10 * time.Minute

func program(t *testing.T, variable string) string {
	t.Helper()
	path := os.Getenv(variable)
	if path == "" {
		t.Fatalf("%s does not name a program: see docs/vllm.md", variable)
	}
	return path
}

// server is a router or a worker.
type server struct {
	t       *testing.T
	address string
	exited  chan struct{} // nil for a router
}

// launch runs a worker, whose children end with it. It does not wait.
func launch(t *testing.T, port string, cmd *exec.Cmd) server {
	t.Helper()
	log, err := os.Create(filepath.Join(t.TempDir(), "log"))
	if err != nil {
		t.Fatal(err)
	}
	cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = log, log, &syscall.SysProcAttr{Setpgid: true}
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	s := server{t, "127.0.0.1:" + port, make(chan struct{})}
	go func() {
		_ = cmd.Wait() // its log tells
		close(s.exited)
	}()
	t.Cleanup(func() {
		_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) // it may have ended
		<-s.exited
		_ = log.Close() // it is read by name
		if text, _ := os.ReadFile(log.Name()); t.Failed() {
			t.Logf("the log of %s ends:\n%s", s.address, text[max(len(text)-6000, 0):])
		}
	})
	return s
}

func (s server) awaitHealth() {
	s.t.Helper()
	for deadline := time.After(startTimeout); ; {
		if response, err := http.Get("http://" + s.address + api.HealthPath); err == nil && response.Body.Close() == nil && response.StatusCode == http.StatusOK {
			return
		}
		select {
		case <-s.exited:
			s.t.Fatalf("the worker at %s has ended", s.address)
		case <-deadline:
			s.t.Fatalf("the worker at %s did not start", s.address)
		case <-time.After(200 * time.Millisecond):
		}
	}
}

func startRouter(t *testing.T, format string, args ...any) server {
	t.Helper()
	file := testproc.WriteFile(t, "disagg.yaml", "hostname: 127.0.0.1\nport: 0\n"+fmt.Sprintf(format, args...))
	return server{t: t, address: strings.TrimPrefix(testproc.Start(t, "disaggregated", "-c", file).URL(), "http://")}
}

func (s server) read(response *http.Response, err error) (int, string) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		s.t.Fatal(err)
	}
	return response.StatusCode, string(body)
}

func (s server) get(path string) string {
	s.t.Helper()
	_, body := s.read(http.Get("http://" + s.address + path)) //nolint:bodyclose // read does
	return body
}

func (s server) post(path api.Endpoint, body string) (int, string) {
	s.t.Helper()
	return s.read(http.Post("http://"+s.address+string(path), "application/json", strings.NewReader(body))) //nolint:bodyclose // read does
}

// answer is what a client makes of a reply, streamed or not.
type answer struct {
	texts                      string // of each choice, quoted
	prompt, cached, completion int64
}

func (s server) ask(path api.Endpoint, body string) (a answer) {
	s.t.Helper()
	status, reply := s.post(path, body)
	if status != http.StatusOK || gjson.Get(body, "stream").Bool() != strings.HasSuffix(reply, "data: [DONE]\n\n") || strings.Contains(reply, "remote_") {
		s.t.Fatalf("%.200s: got %d %s", body, status, reply)
	}
	var texts []string
	for part := range strings.Lines(reply) {
		part = strings.TrimPrefix(part, "data: ")
		for _, choice := range gjson.Get(part, "choices").Array() {
			for len(texts) <= int(choice.Get("index").Int()) {
				texts = append(texts, "")
			}
			texts[choice.Get("index").Int()] += choice.Get("[text,message.content,delta.content].0").Str
		}
		if usage := gjson.Get(part, "usage"); usage.IsObject() {
			a.prompt, a.cached, a.completion = usage.Get("prompt_tokens").Int(), usage.Get("prompt_tokens_details.cached_tokens").Int(), usage.Get("completion_tokens").Int()
		}
	}
	a.texts = fmt.Sprintf("%q", texts)
	return a
}

// sum adds up the series of a name on a page of metrics, which must have one.
func (s server) sum(path, name string) (total float64) {
	s.t.Helper()
	matches := regexp.MustCompile(`(?m)^`+regexp.QuoteMeta(name)+`(?:\{.*\})? (\S+)$`).FindAllStringSubmatch(s.get(path), -1)
	if matches == nil {
		s.t.Fatalf("%s has no %s", s.address, name)
	}
	for _, match := range matches {
		value, _ := strconv.ParseFloat(match[1], 64)
		total += value
	}
	return total
}

func expect[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s:\n got %v\nwant %v", what, got, want)
	}
}

// forms end a request's body, unstreamed and streamed.
var forms = []string{`}`, `,"stream":true,"stream_options":{"include_usage":true}}`}
