//go:build integration

package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/tidwall/gjson"

	"baton/internal/model/hub"
	"baton/internal/testproc"
)

const realModel = "HuggingFaceTB/SmolLM2-135M-Instruct"

var (
	servesUntilStopped = regexp.MustCompile(`\bbaton (up|serve|disaggregated\w*) |^trtllm-serve `)
	idPlaceholder      = regexp.MustCompile(`\bID\b`)
	figure             = regexp.MustCompile(`[\d,.]+ (MB|GB|ms|s)\b`)
)

// printed is what every curl command and Python block of a page must print.
var printed = map[string]string{
	"README.md":                 "Paris",
	"docs/api.md":               "data: [DONE]",
	"docs/observability.md":     `"stages_ms"`,
	"docs/structured-output.md": `\"city\": \"Paris\"`,
	"docs/tools.md":             `"name":"weather"`,
}

// Every command of the manual runs as it is written, unless it says what it needs.
// A network of its own has the documented ports free.
func TestEveryCommandOfTheManualRuns(t *testing.T) {
	if os.Getenv(insideMarker) == "" {
		snapshot, err := hub.Fetch(t.Context(), realModel, hub.Options{})
		if err != nil {
			t.Fatal(err)
		}
		inOwnNamespaces(t, "HF_HUB_CACHE="+filepath.Join(snapshot, "../../.."), "HF_HUB_OFFLINE=1")
		return
	}
	var starters, clients []block
	for _, b := range distinct(manualBlocks(t)) {
		if slices.ContainsFunc(b.steps(), func(s step) bool { return servesUntilStopped.MatchString(s.command) }) {
			starters = append(starters, b)
		} else if b.language == "python" || len(b.steps()) > 0 {
			clients = append(clients, b)
		}
	}
	u := newUser(t)
	for _, b := range starters {
		t.Run(b.page, func(t *testing.T) { u.in(t).follow(b) })
	}
	cluster := u.start("baton up -c examples/disagg.yaml")
	u.askForParis(cluster)
	u.run("curl -s localhost:8000/baton/requests | tee before.json after.json")
	u.requestID = gjson.Get(u.run("cat before.json"), "requests.0.id").Str
	u.run("baton bench --requests 1 --input 4 --output 2 --json bench.json")
	var afterwards []string
	for _, b := range clients {
		t.Run(b.page, func(t *testing.T) { afterwards = append(afterwards, u.in(t).follow(b)...) })
	}
	stopServers(t, cluster)
	for _, command := range afterwards {
		u.run(command)
	}
}

// distinct leaves out each block whose commands have all come before.
func distinct(blocks []block) []block {
	seen := map[string]bool{}
	return slices.DeleteFunc(blocks, func(b block) bool {
		repeats := b.language == "sh"
		for _, s := range b.steps() {
			command := strings.TrimSuffix(s.command, " &")
			repeats, seen[command] = repeats && seen[command], !s.needs || seen[command]
		}
		return repeats
	})
}

// A user has a home of their own, with the examples and the files that the manual takes as given.
type user struct {
	t         *testing.T
	home      string
	env       []string
	requestID string
}

func newUser(t *testing.T) *user {
	t.Helper()
	home, binary := t.TempDir(), testproc.Command()
	if err := os.CopyFS(home+"/examples", os.DirFS(checkout+"examples")); err != nil {
		t.Fatal(err)
	}
	for name, text := range map[string]string{
		".curlrc":        "fail-with-body\nnoproxy = localhost\n",
		"notes.txt":      "The meeting is on Tuesday.\n",
		"worker.yaml":    "backend: pytorch\ncontext_parallel_size: 2\ncache_transceiver_config:\n  backend: DEFAULT\n",
		"mooncake.jsonl": strings.Repeat(`{"timestamp": 0, "input_length": 1200, "output_length": 80, "hash_ids": [0, 1, 2]}`+"\n", 2),
	} {
		if err := os.WriteFile(filepath.Join(home, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return &user{t: t, home: home, env: append(binary.Env, "HOME="+home, "BATON_WEIGHT_CACHE="+home+"/weights", "CURL_CA_BUNDLE=tls.crt",
		"PATH="+filepath.Dir(binary.Path)+":"+home+"/.local/bin:"+os.Getenv("PATH"), "BATON_INTERNAL_REQUEST_AUTH_KEY=the-users-own-key")}
}

// in is the same user in a new terminal.
func (u user) in(t *testing.T) *user {
	u.t = t
	return &u
}

// follow types a block. It returns the commands that must wait until no cluster is running.
func (u *user) follow(b block) (afterwards []string) {
	if b.language == "python" {
		u.wantPrinted(b.page, outputOf(u.t, u.command(os.Getenv("BATON_TEST_PYTHON"), "-c", b.text)))
	}
	var servers []*testproc.Process
	for _, s := range b.steps() {
		command := shortened(idPlaceholder.ReplaceAllString(s.command, u.requestID))
		switch {
		case s.needs, strings.HasPrefix(command, "make "): // CONTRIBUTING.md says what each target needs, and which CI runs
		case strings.HasPrefix(command, "baton bench -c "):
			afterwards = append(afterwards, command)
		case strings.HasPrefix(command, "export "):
			u.env = strings.Split(strings.TrimSuffix(u.run(command+" && env -0"), "\x00"), "\x00")
		case strings.Contains(command, "baton up "): // a whole cluster, and the next line is another
			up := u.start(command)
			u.askForParis(up)
			stopServers(u.t, up)
		case servesUntilStopped.MatchString(command):
			servers = append(servers, u.start(command))
		default:
			u.check(b.page, s, u.run(command))
		}
	}
	for _, server := range servers {
		u.askForParis(server)
	}
	stopServers(u.t, servers...)
	return afterwards
}

// shortened cuts a command that would take minutes down to a moment.
func shortened(command string) string {
	switch {
	case strings.Contains(command, "--sweep"):
		return command + " --requests 2 --input 4 --output 2 --rate 64"
	case strings.HasPrefix(command, "baton bench "):
		return command + " --requests 2"
	case strings.HasPrefix(command, "baton chat "):
		return command + " --max_tokens 8"
	}
	return command
}

func (u *user) check(page string, s step, output string) {
	if s.output != "" && figure.ReplaceAllString(output, "N") != figure.ReplaceAllString(s.output, "N") {
		u.t.Errorf("%s printed\n%sand the page shows\n%s", s.command, output, s.output)
	}
	if strings.HasPrefix(s.command, "curl ") {
		u.wantPrinted(page, output)
	}
}

func (u *user) wantPrinted(page, output string) {
	if want := printed[page]; strings.TrimSpace(output) == "" || !strings.Contains(output, want) {
		u.t.Errorf("the example printed %q, want %q in it", output, want)
	}
}

// askForParis shows that a server works. It asks for one token after the first, which needs a hand-over.
func (u *user) askForParis(server *testproc.Process) {
	u.t.Helper()
	body := `{"model": "any", "prompt": "The capital of France", "max_tokens": 2, "temperature": 0}`
	answer := u.run(`curl -s ` + server.URL() + `/v1/completions -d '` + body + `' ` +
		`-H "Authorization: Bearer $BATON_INTERNAL_REQUEST_AUTH_KEY"`)
	if !strings.HasSuffix(gjson.Get(answer, "choices.0.text").Str, " Paris") {
		u.t.Errorf("the server answered %s", answer)
	}
}

func (u *user) command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	cmd.Dir, cmd.Env = u.home, u.env
	return cmd
}

func (u *user) run(command string) string {
	u.t.Helper()
	return outputOf(u.t, u.command("bash", "-c", command))
}

// start relies on bash to become a command that stands alone, so that a signal reaches it.
func (u *user) start(command string) *testproc.Process {
	u.t.Helper()
	return testproc.StartCommand(u.t, u.command("bash", "-c", strings.TrimSuffix(command, "&")))
}

func stopServers(t *testing.T, servers ...*testproc.Process) {
	t.Helper()
	for _, server := range servers {
		server.Signal(syscall.SIGTERM)
	}
	for _, server := range servers {
		if code := server.Wait(); code != 0 {
			t.Errorf("exit code %d after SIGTERM", code)
		}
	}
}
