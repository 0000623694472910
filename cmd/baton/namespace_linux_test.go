//go:build integration

package main

import (
	"os"
	"os/exec"
	"strings"
	"testing"
)

// podAddresses stand in for those of pods, which Kubernetes does not let be loopback ones.
var podAddresses = []string{"192.0.2.1", "192.0.2.2", "192.0.2.3"}

// insideMarker is a variable that is set for the second run of [inOwnNamespaces].
const insideMarker = "TEST_IN_OWN_NAMESPACES"

// inOwnNamespaces runs the test again with a network, a host name, /dev/shm and process
// ids of its own, so that its servers reach nothing and none outlives it. It
// reports whether this is that second run, which also gets the variables env. It needs root.
func inOwnNamespaces(t *testing.T, env ...string) bool {
	t.Helper()
	if os.Getenv(insideMarker) != "" {
		return true
	}
	t.Parallel()
	setUp := "set -e; hostname localhost; mount -t tmpfs shm /dev/shm; ip link set lo up; for a in " + strings.Join(podAddresses, " ") + `; do ip address add $a/32 dev lo; done; "$@"; exit`
	cmd := exec.CommandContext(t.Context(), "unshare", "--net", "--uts", "--pid", "--mount-proc", "--kill-child",
		"sh", "-c", setUp, "sh", os.Args[0], "-test.v", "-test.timeout=5m", "-test.run=^"+t.Name()+"$")
	cmd.Env = append(append(os.Environ(), env...), insideMarker+"=1")
	if out, err := cmd.CombinedOutput(); err != nil || !strings.Contains(string(out), "--- PASS: "+t.Name()) {
		t.Errorf("%v\n%s", err, out)
	}
	return false
}

// outputOf runs a program that must succeed.
func outputOf(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", cmd, err, out)
	}
	return string(out)
}
