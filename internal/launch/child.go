package launch

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/tidwall/gjson"
)

// A child is one supervised process.
type child struct {
	name     string
	cmd      *exec.Cmd
	lifeline *os.File
	log      *slog.Logger

	ready chan struct{} // closed once url is set
	url   string

	exited  chan struct{} // closed once the process is reaped and its log is read
	failure string        // the child's own last word, if it had one
}

// startChild runs this program again with args, and gives it its YAML on
// standard input, so that there is no file to leave behind and ps shows no key.
func startChild(name string, args []string, yaml []byte, log *slog.Logger) (*child, error) {
	program, err := os.Executable()
	if err != nil {
		return nil, err
	}
	theirs, ours, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer func() { _ = theirs.Close() }()

	cmd := exec.Command(program, args...)
	cmd.Stdin = bytes.NewReader(yaml)
	cmd.ExtraFiles = []*os.File{theirs}
	// In a group of its own, a child does not get the terminal's Ctrl-C, so its
	// exit is never mistaken for a failure.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	wakeIfOrphaned(cmd.SysProcAttr)
	output, err := startPiped(cmd)
	if err != nil {
		_ = ours.Close()
		return nil, err
	}
	c := &child{name: name, cmd: cmd, lifeline: ours, log: log, ready: make(chan struct{}), exited: make(chan struct{})}
	log.Info(c.prefix("started"), "pid", cmd.Process.Pid)
	go func() {
		var following sync.WaitGroup
		following.Go(func() { c.follow(output) })
		_ = cmd.Wait() // the outcome is in ProcessState
		// Whatever it started and left behind would keep its memory, its ports and the log open.
		_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL)
		following.Wait()
		_ = output.Close()
		close(c.exited)
	}()
	return c, nil
}

// startPiped starts cmd, and returns both of its outputs as one. Unlike with
// cmd.StderrPipe, cmd.Wait may be called while that is being read.
func startPiped(cmd *exec.Cmd) (*os.File, error) {
	output, theirs, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer func() { _ = theirs.Close() }()
	cmd.Stdout, cmd.Stderr = theirs, theirs
	if err := cmd.Start(); err != nil {
		_ = output.Close()
		return nil, err
	}
	return output, nil
}

func (c *child) prefix(message string) string {
	return "[" + c.name + "] " + message
}

// follow passes on the child's log until it ends.
func (c *child) follow(output io.Reader) {
	for lines := bufio.NewReader(output); ; {
		line, err := lines.ReadString('\n')
		if line = strings.TrimRight(line, "\n"); line != "" {
			c.relay(line)
		}
		if err != nil {
			return
		}
	}
}

func (c *child) relay(line string) {
	record := gjson.Parse(line)
	var level slog.Level
	if !gjson.Valid(line) || level.UnmarshalText([]byte(record.Get(slog.LevelKey).Str)) != nil {
		c.log.Error(c.prefix(line)) // such as a panic's trace
		return
	}
	message := record.Get(slog.MessageKey).Str
	switch url := record.Get("url").Str; {
	case message == failedMessage && level == slog.LevelError:
		c.failure = record.Get("error").Str
		return
	case message == ReadyMessage && url != "" && c.url == "":
		c.url = url
		defer close(c.ready)
	}
	c.log.LogAttrs(context.Background(), level, c.prefix(message), attributes(record)...)
}

// attributes returns what follows the message in a JSON log record.
func attributes(record gjson.Result) []slog.Attr {
	var attrs []slog.Attr
	pastMessage := false
	for key, value := range record.ForEach {
		if pastMessage {
			attrs = append(attrs, attribute(key.Str, value))
		}
		pastMessage = pastMessage || key.Str == slog.MessageKey
	}
	return attrs
}

func attribute(key string, value gjson.Result) slog.Attr {
	if whole, err := strconv.ParseInt(value.Raw, 10, 64); err == nil {
		return slog.Int64(key, whole) // as a float64, a large one would lose digits
	}
	return slog.Any(key, value.Value())
}

// exitError says why a child that has exited did so.
func (c *child) exitError() error {
	switch {
	case c.failure != "" && c.url == "":
		// Such a fault is in what the user gave; which worker met it first is chance.
		return errors.New(c.failure)
	case c.failure != "":
		return fmt.Errorf("%s failed: %s", c.name, c.failure)
	}
	hint := ""
	if status, ok := c.cmd.ProcessState.Sys().(syscall.WaitStatus); ok && status.Signal() == syscall.SIGKILL {
		hint = ": if nobody killed it, the system ran out of memory"
	}
	return fmt.Errorf("%s (pid %d) ended unexpectedly (%s)%s", c.name, c.cmd.Process.Pid, c.cmd.ProcessState, hint)
}

// stop returns once the process is gone.
func (c *child) stop() {
	_ = c.lifeline.Close()
	kill := time.AfterFunc(stopGrace, func() { _ = c.cmd.Process.Kill() })
	defer kill.Stop()
	<-c.exited
}

// drain asks the child to finish its requests, and waits until it has.
func (c *child) drain(timeout time.Duration) {
	_ = c.cmd.Process.Signal(syscall.SIGTERM) // fails only if it has gone
	select {
	case <-c.exited:
	case <-time.After(timeout + stopGrace):
	}
}

// waitReady returns the child's URL.
func (c *child) waitReady(ctx context.Context) (string, error) {
	select {
	case <-c.ready:
		return c.url, nil
	case <-ctx.Done():
		return "", context.Cause(ctx)
	}
}
