package telemetry

import (
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

func openAppender(t *testing.T, path string, log *strings.Builder) *Appender {
	t.Helper()
	a, err := OpenAppender(path, "heading\n", slog.New(slog.NewTextHandler(log, nil)))
	if err != nil {
		t.Fatal(err)
	}
	return a
}

func expectFile(t *testing.T, path, want string) {
	t.Helper()
	if got, err := os.ReadFile(path); err != nil || string(got) != want {
		t.Errorf("the file has %q, %v; want %q", got, err, want)
	}
}

func TestASharedFileHasOneHeading(t *testing.T) {
	path := filepath.Join(t.TempDir(), "times.csv")
	a, b := openAppender(t, path, new(strings.Builder)), openAppender(t, path, new(strings.Builder))
	a.Append([]byte("row\n"))
	b.Append([]byte("row\n"))
	a.Close()
	b.Close()
	expectFile(t, path, "heading\nrow\nrow\n")
}

// A limit on the size of files stands in for the disk's.
func TestAFullDiskCostsWholeLinesAndOneWarning(t *testing.T) {
	path, log := filepath.Join(t.TempDir(), "times.csv"), new(strings.Builder)
	a := openAppender(t, path, log)
	var before syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_FSIZE, &before); err != nil {
		t.Fatal(err)
	}
	limitErr := syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: 18, Max: before.Max})
	for _, line := range []string{"row\n", "a long row\n", "a long row\n", "fits\n"} {
		a.Append([]byte(line))
	}
	a.Close()
	if err := syscall.Setrlimit(syscall.RLIMIT_FSIZE, &before); err != nil || limitErr != nil {
		t.Fatal(limitErr, err)
	}
	expectFile(t, path, "heading\nrow\nfits\n")
	if a.Dropped() != 2 || strings.Count(log.String(), "\n") != 1 {
		t.Errorf("%d lines were dropped, and the log has %s", a.Dropped(), log)
	}
}

// Another's lock on the file stands in for a disk that does not answer.
func TestAStuckDiskHoldsUpNobody(t *testing.T) {
	path := filepath.Join(t.TempDir(), "times.csv")
	a := openAppender(t, path, new(strings.Builder))
	other, err := os.Open(path)
	if err != nil || syscall.Flock(int(other.Fd()), syscall.LOCK_EX) != nil {
		t.Fatal("cannot lock the file: ", err)
	}
	const lines = 2 * appendQueue
	for range lines {
		a.Append([]byte("row\n"))
	}
	dropped := int(a.Dropped())
	_ = other.Close() // unlocks it
	a.Close()
	<-a.written
	if dropped < appendQueue-1 || dropped > appendQueue {
		t.Errorf("%d of %d lines were dropped", dropped, lines)
	}
	expectFile(t, path, "heading\n"+strings.Repeat("row\n", lines-dropped))
}
