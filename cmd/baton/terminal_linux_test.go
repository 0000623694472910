package main

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"baton/internal/testmodel"
	"baton/internal/testproc"
)

// openTerminal returns the two ends of a new pseudo-terminal.
func openTerminal(t *testing.T) (user, program *os.File) {
	t.Helper()
	fd, err := unix.Open("/dev/ptmx", unix.O_RDWR|unix.O_NOCTTY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		t.Fatal(err)
	}
	user = os.NewFile(uintptr(fd), "terminal")
	t.Cleanup(func() { _ = user.Close() })
	number, err := unix.IoctlGetUint32(fd, unix.TIOCGPTN)
	if err := errors.Join(err, unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0), user.SetDeadline(time.Now().Add(2*time.Minute))); err != nil {
		t.Fatal(err)
	}
	if program, err = os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|syscall.O_NOCTTY, 0); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = program.Close() })
	return user, program
}

// await reads the screen up to want, and then types keys.
func await(t *testing.T, terminal *os.File, want, keys string) {
	t.Helper()
	var screen []byte
	for next := make([]byte, 1); !strings.HasSuffix(string(screen), want); screen = append(screen, next...) {
		if _, err := terminal.Read(next); err != nil {
			t.Fatalf("waiting for %q: %v; the screen shows:\n%s", want, err, screen)
		}
	}
	if _, err := terminal.WriteString(keys); err != nil {
		t.Fatal(err)
	}
}

func TestUpChatsInATerminalUntilCtrlC(t *testing.T) {
	t.Parallel()
	user, program := openTerminal(t)
	cmd := isolated(t.TempDir(), "", "up", testmodel.Dir(t, "llama"), "--port", "0", "--max_seq_len", "64", "--chat")
	cmd.Stdin, cmd.Stdout, cmd.Stderr = program, program, program
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Setctty: true}
	up := testproc.StartCommand(t, cmd)

	await(t, user, "Chatting with llama", "")
	await(t, user, "> ", "Hi\r")
	await(t, user, "[first token in", "")
	await(t, user, "> ", "\x03")
	if code := up.Wait(); code != 0 {
		t.Errorf("exit code %d, want 0", code)
	}
	if mode, err := unix.IoctlGetTermios(int(program.Fd()), unix.TCGETS); err != nil || mode.Lflag&unix.ECHO == 0 {
		t.Errorf("the terminal was left without echo (%v)", err)
	}
}
