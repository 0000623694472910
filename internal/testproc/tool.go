package testproc

import (
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync/atomic"
	"testing"
	"time"
)

// ClusterTool returns a command for etcd, kube-apiserver or helm: the one that
// .ci/run installs, or else the one on PATH.
func ClusterTool(tb testing.TB, name string, args ...string) *exec.Cmd {
	tb.Helper()
	home, _ := os.UserHomeDir() // without one, PATH is left
	for _, candidate := range []string{filepath.Join(home, ".cache/baton-dev/cluster/bin", name), name} {
		if path, err := exec.LookPath(candidate); err == nil {
			return exec.Command(path, args...)
		}
	}
	tb.Fatalf("%s is not installed: see CONTRIBUTING.md", name)
	return nil
}

// Ports in this range are never given to outgoing connections, or for port 0.
const lowestQuietPort, quietPorts = 12000, 20000

var (
	firstPort  = rand.IntN(quietPorts)
	portsTried atomic.Int64
)

// QuietPort returns a port for a server that cannot take port 0, or that must
// find its port free when it starts again.
func QuietPort(tb testing.TB) string {
	tb.Helper()
	for range 100 {
		port := strconv.Itoa(lowestQuietPort + (firstPort+int(portsTried.Add(1)))%quietPorts)
		if listener, err := net.Listen("tcp", "127.0.0.1:"+port); err == nil {
			_ = listener.Close() // never used
			return port
		}
	}
	tb.Fatal("found no free port")
	return ""
}

// Until waits for something that gives no sign when it happens.
func Until(tb testing.TB, what string, happened func() bool) {
	tb.Helper()
	for deadline := time.Now().Add(patience); !happened(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			tb.Fatalf("waited %s in vain until %s", patience, what)
		}
	}
}
