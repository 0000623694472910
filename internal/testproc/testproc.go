// Package testproc builds the baton binary and runs it for tests, as a user
// would. Only tests import it.
package testproc

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"
)

// patience bounds every wait. It is long because it only ends tests that fail.
const patience = 2 * time.Minute

// Command returns a command for baton, which a test may change (its Env, Dir or
// Stdin) before it calls [StartCommand].
func Command(args ...string) *exec.Cmd {
	noteSources()
	cmd := exec.Command(binary, args...)
	// A race then fails the test, even in a process that is killed later.
	cmd.Env = append(os.Environ(), "GORACE=halt_on_error=1 atexit_sleep_ms=0")
	return cmd
}

// A Process is a running baton. It is killed when the test ends, and its log is
// shown if the test failed.
type Process struct {
	tb     testing.TB
	cmd    *exec.Cmd
	stdout output
	stderr output
	exited chan struct{}
}

// Start runs baton with args. A server needs port 0; [Process.URL] then waits for it.
func Start(tb testing.TB, args ...string) *Process {
	tb.Helper()
	return StartCommand(tb, Command(args...))
}

// StartCommand runs a command from [Command], and captures each output that
// the test has not claimed.
func StartCommand(tb testing.TB, cmd *exec.Cmd) *Process {
	tb.Helper()
	p := &Process{tb: tb, cmd: cmd, exited: make(chan struct{})}
	if cmd.Stdout == nil {
		cmd.Stdout = &p.stdout
	}
	if cmd.Stderr == nil {
		cmd.Stderr = &p.stderr
	}
	if err := cmd.Start(); err != nil {
		tb.Fatalf("start baton (does TestMain call testproc.Main?): %v", err)
	}
	go func() {
		_ = cmd.Wait() // the outcome is in ProcessState
		close(p.exited)
	}()
	tb.Cleanup(func() {
		_ = cmd.Process.Kill()
		<-p.exited
		if strings.Contains(p.Log(), "WARNING: DATA RACE") {
			tb.Error("the race detector fired")
		}
		if tb.Failed() {
			tb.Logf("log of %q:\n%s", cmd.Args[1:], p.Log())
		}
	})
	return p
}

// Log returns what the process has written to standard error so far.
func (p *Process) Log() string { return p.stderr.String() }

// Stdout returns what the process has written to standard output so far.
func (p *Process) Stdout() string { return p.stdout.String() }

// URL waits until a worker, a router or "up" is ready, and returns its URL.
func (p *Process) URL() string {
	p.tb.Helper()
	return p.WaitLog(`INFO +ready .*?\burl=(\S+)`)[1]
}

// ChildURL waits for a child of "up", such as "context-0", "generation-0" or
// "router", and returns its URL.
func (p *Process) ChildURL(name string) string {
	p.tb.Helper()
	return p.WaitLog(`\[` + name + `\] ready .*?\burl=(\S+)`)[1]
}

// ChildPIDs returns the process ids of the children that "up" has started, by name.
func (p *Process) ChildPIDs() map[string]int {
	pids := map[string]int{}
	for _, match := range regexp.MustCompile(`\[(\S+)\] started pid=(\d+)`).FindAllStringSubmatch(p.Log(), -1) {
		pids[match[1]], _ = strconv.Atoi(match[2])
	}
	return pids
}

// WaitLog waits until the log matches a regular expression, and returns the
// match and its groups.
func (p *Process) WaitLog(pattern string) []string {
	p.tb.Helper()
	return p.waitFor(&p.stderr, pattern)
}

// WaitStdout is [Process.WaitLog] for standard output.
func (p *Process) WaitStdout(pattern string) []string {
	p.tb.Helper()
	return p.waitFor(&p.stdout, pattern)
}

func (p *Process) waitFor(out *output, pattern string) []string {
	p.tb.Helper()
	wanted, deadline := regexp.MustCompile(pattern), time.After(patience)
	for exited := false; ; {
		text, grown := out.watch()
		if match := wanted.FindStringSubmatch(text); match != nil {
			return match
		} else if exited {
			p.tb.Fatalf("baton ended (%s) without writing %q", p.cmd.ProcessState, pattern)
		}
		select {
		case <-grown:
		case <-p.exited:
			exited = true
		case <-deadline:
			p.tb.Fatalf("baton did not write %q within %s", pattern, patience)
		}
	}
}

// Signal sends a signal to the process, and to no other.
func (p *Process) Signal(signal syscall.Signal) {
	p.tb.Helper()
	if err := p.cmd.Process.Signal(signal); err != nil && !errors.Is(err, os.ErrProcessDone) {
		p.tb.Fatalf("send %s to baton: %v", signal, err)
	}
}

// Wait returns the exit code once the process ends, or -1 if a signal ended it.
func (p *Process) Wait() int {
	p.tb.Helper()
	select {
	case <-p.exited:
	case <-time.After(patience):
		p.tb.Fatalf("baton did not end within %s", patience)
	}
	return p.cmd.ProcessState.ExitCode()
}

// Stop interrupts the process as Ctrl-C does, and fails the test unless it exits with 0.
func (p *Process) Stop() {
	p.tb.Helper()
	p.Signal(syscall.SIGINT)
	if code := p.Wait(); code != 0 {
		p.tb.Errorf("after Ctrl-C baton ended with %s, want exit status 0", p.cmd.ProcessState)
	}
}

// Kill ends the process at once, as a crash would, and waits for it.
func (p *Process) Kill() {
	p.tb.Helper()
	p.Signal(syscall.SIGKILL)
	p.Wait()
}

// WriteFile puts a file, such as a YAML config, in a folder that the test's end
// removes, and returns its path.
func WriteFile(tb testing.TB, name, content string) string {
	tb.Helper()
	path := filepath.Join(tb.TempDir(), name)
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		tb.Fatal(err)
	}
	return path
}
