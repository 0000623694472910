//go:build integration

package e2e

import (
	"crypto/rand"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tidwall/gjson"
	"golang.org/x/sys/unix"

	"baton/internal/testproc"
)

// A netHost is a network namespace with one link, eth0, to another.
type netHost struct {
	t             *testing.T
	name, address string
}

// twoNetHosts needs root, and leaves the machine's own network as it is.
func twoNetHosts(t *testing.T) (a, b netHost) {
	t.Helper()
	hosts := []netHost{{t, "baton-" + rand.Text(), "192.0.2.1"}, {t, "baton-" + rand.Text(), "192.0.2.2"}}
	for _, h := range hosts {
		run(t, "", "ip", "netns", "add", h.name)
		t.Cleanup(func() {
			if output, err := exec.Command("ip", "netns", "delete", h.name).CombinedOutput(); err != nil {
				t.Errorf("delete %s: %v: %s", h.name, err, output)
			}
		})
	}
	hosts[0].ip("link add eth0 type veth peer name eth0 netns " + hosts[1].name)
	for _, h := range hosts {
		h.ip("address add " + h.address + "/24 dev eth0")
		h.ip("link set lo up")
		h.ip("link set eth0 up")
	}
	// UCX passes over a link until the kernel has noticed its carrier.
	for _, h := range hosts {
		for deadline := time.Now().Add(patience); !strings.Contains(h.ip("link show eth0"), "state UP"); time.Sleep(20 * time.Millisecond) {
			if time.Now().After(deadline) {
				t.Fatal("the link stays down")
			}
		}
	}
	return hosts[0], hosts[1]
}

func (h netHost) ip(command string) string {
	h.t.Helper()
	return run(h.t, "", "ip", append([]string{"-n", h.name}, strings.Fields(command)...)...)
}

func (h netHost) prefix() []string { return []string{"ip", "netns", "exec", h.name} }

func (h netHost) start(args ...string) *testproc.Process {
	h.t.Helper()
	return testproc.StartCommand(h.t, under(testproc.Command(args...), h.prefix()...))
}

func (h netHost) bytesReceived() float64 {
	h.t.Helper()
	return gjson.Get(h.ip("-json -statistics link show eth0"), "0.stats64.rx.bytes").Num
}

// reach returns a server on loopback that leads to one in the namespace.
func (h netHost) reach(url string) server {
	h.t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		h.t.Fatal(err)
	}
	h.t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for {
			outside, err := listener.Accept()
			if err != nil {
				return
			}
			go h.forward(outside, strings.TrimPrefix(url, "http://"))
		}
	}()
	return server{t: h.t, url: "http://" + listener.Addr().String()}
}

// forward fails by hanging up, which the client reports.
func (h netHost) forward(outside net.Conn, address string) {
	defer func() { _ = outside.Close() }()
	runtime.LockOSThread() // for good: the thread ends with the goroutine, and its namespace with it
	namespace, err := os.Open("/run/netns/" + h.name)
	if err != nil {
		return
	}
	defer func() { _ = namespace.Close() }()
	if unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNET) != nil {
		return
	}
	inside, err := net.Dial("tcp", address)
	if err != nil {
		return
	}
	go func() {
		_, _ = io.Copy(inside, outside)
		_ = inside.Close()
	}()
	_, _ = io.Copy(outside, inside)
}

func TestIntegrationTransportsCrossNetworkNamespaces(t *testing.T) {
	questions := realQuestions(t)
	// The libraries would otherwise find that the two share a kernel, and use its memory.
	for name, value := range map[string]string{"UCX_TLS": "tcp,self", "UCX_NET_DEVICES": "eth0", "FI_PROVIDER": "tcp", "MPIR_CVAR_NOLOCAL": "1"} {
		t.Setenv(name, value)
	}
	for _, c := range append([]carrier{{"DEFAULT", "tcp"}}, allCarriers[1:]...) {
		t.Run(c.backend, func(t *testing.T) {
			near, far := twoNetHosts(t)
			section := func(h netHost) string { return fmt.Sprintf("%sthreads: 1\nurls: [%s:8001]", c.yaml(), h.address) }
			file := deploymentFile(t, realModel, section(near), section(far))
			if c.backend == "MPI" {
				rank := testproc.Command("disaggregated_mpi_worker", "-c", file)
				job := testproc.StartCommand(t, under(rank, slices.Concat(near.prefix(), []string{"mpirun", "-n", "1"}, rank.Args, []string{":", "-n", "1"}, far.prefix())...))
				jobWorker(t, job, "context-0")
				jobWorker(t, job, "generation-0")
			} else {
				for _, h := range []netHost{near, far} {
					h.start("serve", realModel, "--host", h.address, "--port", "8001", "--threads", "1", "--config", testproc.WriteFile(t, "worker.yaml", c.yaml())).URL()
				}
			}
			questions.askAtOnce(near.reach(near.start("disaggregated", "-c", file, "--host", "127.0.0.1").URL()))
			generation := far.reach("http://" + far.address + ":8001")
			c.expectCarried(generation)
			if kv, link := generation.metric(`baton_kv_received_bytes_total{transport="`+c.label+`"}`), far.bytesReceived(); link < kv {
				t.Errorf("%g bytes of KV arrived, but only %g crossed the link", kv, link)
			}
			doctor := far.start("doctor", "-c", file, "--prompt_tokens", "16")
			if doctor.Wait() != 0 || !strings.Contains(doctor.Stdout(), "  "+c.label+", ") {
				t.Errorf("doctor says %s", doctor.Stdout())
			}
		})
	}
}
