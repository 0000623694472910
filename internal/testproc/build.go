package testproc

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
)

var binary, moduleDir string

// Main builds the binary, runs the tests and removes it. Call it from TestMain.
func Main(m *testing.M) {
	os.Exit(buildAndRun(m))
}

func buildAndRun(m *testing.M) int {
	dir, err := os.MkdirTemp("", "baton-test-")
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	defer func() { _ = os.RemoveAll(dir) }()
	binary = filepath.Join(dir, "baton")
	build := exec.Command("go", "build", "-buildvcs=false", "-ldflags=-w", "-race="+strconv.FormatBool(raceEnabled), "-o", binary, "baton/cmd/baton")
	if output, err := build.CombinedOutput(); err != nil {
		fmt.Fprintf(os.Stderr, "build baton: %v\n%s", err, output)
		return 1
	}
	output, err := exec.Command("go", "list", "-m", "-f", "{{.Dir}}").Output()
	if err != nil {
		fmt.Fprintln(os.Stderr, "find the module:", err)
		return 1
	}
	moduleDir = strings.TrimSpace(string(output))
	return m.Run()
}

// noteSources lists the source folders while a test runs. The go command caches
// results by the files that a test opens, and cannot see what the build read.
var noteSources = sync.OnceFunc(func() {
	for _, dir := range []string{"cmd", "internal"} {
		_ = filepath.WalkDir(filepath.Join(moduleDir, dir), func(string, fs.DirEntry, error) error { return nil })
	}
})
