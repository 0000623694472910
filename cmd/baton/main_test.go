package main

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/spf13/pflag"

	"baton/internal/device/cpu"
	"baton/internal/testmodel"
	"baton/internal/testproc"
)

func TestMain(m *testing.M) { testproc.Main(m) }

// settings matches the variables that would change what baton does or logs.
var settings = regexp.MustCompile(`^(BATON_WEIGHT_CACHE|HF_|HUGGING|TRANSFORMERS_|T(RT)?LLM_|CUDA_|NCCL_|UCX_|PROMETHEUS_|DISABLE_HARMONY)`)

// isolated returns a command whose home, caches and temporary files are all in
// dir, and which can download only from hubURL; with none, it is offline.
func isolated(dir, hubURL string, args ...string) *exec.Cmd {
	cmd := testproc.Command(args...)
	cmd.Env = slices.DeleteFunc(cmd.Env, func(v string) bool {
		return settings.MatchString(v)
	})
	cmd.Env = append(cmd.Env, "HOME="+dir, "HF_HOME="+dir, "TMPDIR="+dir, "XDG_CACHE_HOME="+dir,
		"HF_ENDPOINT="+hubURL, "HF_HUB_OFFLINE="+strconv.FormatBool(hubURL == ""))
	return cmd
}

func start(t *testing.T, args ...string) *testproc.Process {
	t.Helper()
	return testproc.StartCommand(t, isolated(t.TempDir(), "", args...))
}

// notMessages matches log lines that are no error, and a download's progress.
var notMessages = regexp.MustCompile(`(?m)^(\S+ (INFO|WARN) |[Dd]ownload).*\n`)

// wantOneMessage checks that p fails, says one thing, and leaves no process.
func wantOneMessage(t *testing.T, p *testproc.Process, want string) {
	t.Helper()
	code := p.Wait()
	message := notMessages.ReplaceAllString(p.Log(), "")
	if code != 1 || !regexp.MustCompile(`^baton: .*`+want+`.*\n$`).MatchString(message) {
		t.Errorf("exit code %d and message %q, want 1 and one line with %q", code, message, want)
	}
	wantNoChildren(t, p)
}

func wantNoChildren(t *testing.T, p *testproc.Process) {
	t.Helper()
	for name, pid := range p.ChildPIDs() {
		if isRunning(pid) {
			t.Errorf("%s (pid %d) is still running", name, pid)
		}
	}
}

// isRunning does not count an orphan that has ended, since a container's first
// process may never reap it.
func isRunning(pid int) bool {
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	return !errors.Is(syscall.Kill(pid, 0), syscall.ESRCH) && !bytes.Contains(stat, []byte(") Z "))
}

// filesUnder returns the paths of the files in dir that have content.
func filesUnder(t *testing.T, dir string) []string {
	t.Helper()
	var paths []string
	err := filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		if err == nil && info.Mode().IsRegular() && info.Size() > 0 {
			paths = append(paths, path)
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return paths
}

// listen takes a free port until the test ends.
func listen(t *testing.T) (listener net.Listener, port string) {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	return listener, strconv.Itoa(listener.Addr().(*net.TCPAddr).Port)
}

func TestVersionNamesTheKernelSets(t *testing.T) {
	t.Parallel()
	p := start(t, "version")
	want := regexp.MustCompile(`^baton \S+ \(go.*\)\nkernel sets: ` + strings.Join(cpu.KernelSets(), ", ") + "\n$")
	if code := p.Wait(); code != 0 || !want.MatchString(p.Stdout()) {
		t.Errorf("exit code %d and output %q", code, p.Stdout())
	}
}

func TestMistakesOnTheCommandLine(t *testing.T) {
	t.Parallel()
	for line, want := range map[string]string{
		"serv":                           `unknown command "serv": did you mean serve\?`,
		"serve":                          "MODEL: is missing",
		"serve a b":                      `unexpected argument "b"`,
		"serve m --max-bach-size 1":      `did you mean --max_batch_size\?`,
		"serve m --port":                 "needs an argument",
		"serve m --port http":            `--port: "http" is not a whole number`,
		"serve m --log_level loud":       `--log_level: unknown value "loud"`,
		"serve m --cp-size 2":            "context parallelism is not built yet",
		"serve m -c absent.yaml":         "cannot read absent.yaml",
		"serve m --set port":             "want PATH=VALUE",
		"serve m --report_addr .":        "cannot write .: it is not a plain file",
		"serve m --report_addr absent/a": "cannot write absent/a: no such file",
		"up m --generation 0":            "--generation: is 0",
		"up m --context 1000":            "--context: 1000 workers are too many",
		"up m --generation two":          `--generation: "two" is not a whole number`,
		"up":                             "MODEL: is missing",
		"check":                          "FILE is missing",

		"disaggregated -c - -s last":                               "use context_first or generation_first",
		"up m --port 70000":                                        "--port: 70000 is out of range",
		"up m --port 0 --kernels abacus":                           "abacus",
		"up m --port 0 --cores 1023":                               "core",
		"disaggregated":                                            "give one with -c FILE",
		"disaggregated -c - --set context_servers.num_instances=0": "generation_servers.urls: lists no worker, and there is no discovery",
		"disaggregated -c - -r 0":                                  "want a number of seconds above 0",
		"disaggregated -c - -m etcd":                               "cannot read etcd",
	} {
		t.Run(line, func(t *testing.T) {
			wantOneMessage(t, start(t, strings.Fields(line)...), want)
		})
	}
}

func TestEveryFlagIsDocumented(t *testing.T) {
	for _, cmd := range rootCommand().Commands() {
		name := "docs/configuration.md"
		if cmd.Name() == "bench" || cmd.Name() == "report" {
			name = "docs/" + cmd.Name() + ".md"
		}
		page, err := os.ReadFile("../../" + name)
		if err != nil {
			t.Fatal(err)
		}
		cmd.Flags().VisitAll(func(f *pflag.Flag) {
			if !f.Hidden && !bytes.Contains(page, []byte("`--"+f.Name)) {
				t.Errorf("%s lacks %s --%s", name, cmd.Name(), f.Name)
			}
		})
	}
}

func TestWorkersAndRouterStartedByHand(t *testing.T) {
	t.Parallel()
	model := testmodel.Dir(t, "llama")
	yaml := testproc.WriteFile(t, "worker.yaml", "max_batch_size: 3\nmax_seq_len: 100\ncuda_graph_config: null\n")
	context := start(t, "serve", model, "--port", "0", "--threads", "1", "--server-role", "context", "--tp_size", "1",
		"--extra_llm_api_options", yaml, "--max-batch_size=5")
	generation := start(t, "serve", model, "--port", "0", "--threads", "1", "--server_role", "GENERATION")
	context.WaitLog(`WARN  \S+worker.yaml:3: cuda_graph_config: has no effect`)
	context.WaitLog(`role=context .* max_seq_len=100 max_batch_size=5 `)

	router := start(t, "disaggregated", "-c", testproc.WriteFile(t, "disagg.yaml", strings.ReplaceAll(fmt.Sprintf(
		"port: 0\ncontext_servers: {urls: ['%s']}\ngeneration_servers: {urls: ['%s']}\n", context.URL(), generation.URL()), "http://", "")))

	args := []string{"chat", "--url", router.URL(), "--max_tokens", "8", "--temperature", "0"}
	byArgument := start(t, append(args, "Hello", "there")...)
	piped := testproc.Command(args...)
	piped.Stdin = strings.NewReader("Hello there\n")
	byPipe := testproc.StartCommand(t, piped)
	if byArgument.Wait() != 0 || byPipe.Wait() != 0 || byArgument.Stdout() == "" || byArgument.Stdout() != byPipe.Stdout() {
		t.Errorf("chat answered %q to an argument and %q to a pipe", byArgument.Stdout(), byPipe.Stdout())
	}
	byArgument.WaitLog(`^\[first token in \d+ ms`)

	router.Stop()
	context.Stop()
	generation.Signal(syscall.SIGTERM)
	if code := generation.Wait(); code != 0 {
		t.Errorf("exit code %d after SIGTERM, want 0", code)
	}
}

func TestChatSaysThatTheServerIsDown(t *testing.T) {
	t.Parallel()
	listener, port := listen(t)
	go hangUp(listener)
	wantOneMessage(t, start(t, "chat", "--url", "127.0.0.1:"+port, "Hi"), "cannot reach a server at http://127.0.0.1:"+port)
}

// hangUp stands in for a network that is down. It keeps the port, which a
// closed listener would leave to another test.
func hangUp(listener net.Listener) {
	for {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		_ = conn.Close()
	}
}
