package filelock

import (
	"os"
	"path/filepath"
	"testing"
)

func open(t *testing.T, path string) *os.File {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = file.Close() })
	return file
}

func expectTaken(t *testing.T, what string, file *os.File, want bool) {
	t.Helper()
	if got, err := Take(file); got != want || err != nil {
		t.Errorf("%s: taken is %v (%v), want %v", what, got, err, want)
	}
}

func TestAFileIsTakenOnlyWhileFreeAndInPlace(t *testing.T) {
	path := filepath.Join(t.TempDir(), "lock")
	first, second := open(t, path), open(t, path)
	expectTaken(t, "free", first, true)
	expectTaken(t, "held", second, false)
	if err := Share(first); err != nil {
		t.Fatal(err)
	}
	expectTaken(t, "shared", second, false)
	if err := first.Close(); err != nil {
		t.Fatal(err)
	}
	expectTaken(t, "released", second, true)
	if err := os.Remove(path); err != nil {
		t.Fatal(err)
	}
	expectTaken(t, "removed", second, false)
	expectTaken(t, "its successor", open(t, path), true)
	expectTaken(t, "replaced", second, false)
}
