// Package testetcd runs a real etcd on loopback. Only integration tests import it.
package testetcd

import (
	"os"
	"testing"

	"baton/internal/testcert"
	"baton/internal/testproc"
)

// A Server is one etcd, which keeps its address when it is started again. It is
// killed when the test ends.
type Server struct {
	tb      testing.TB
	address string
	dir     string
	args    []string
	process *testproc.Process
}

// Start returns once etcd takes requests.
func Start(tb testing.TB) *Server {
	tb.Helper()
	return start(tb, "http://")
}

// StartTLS is Start for an etcd that serves TLS with files, and wants a client
// certificate from the same authority.
func StartTLS(tb testing.TB, files testcert.Files) *Server {
	tb.Helper()
	return start(tb, "https://", "--cert-file", files.Cert, "--key-file", files.Key, "--trusted-ca-file", files.CA, "--client-cert-auth")
}

func start(tb testing.TB, scheme string, more ...string) *Server {
	tb.Helper()
	s := &Server{tb: tb, address: "127.0.0.1:" + testproc.QuietPort(tb), dir: tb.TempDir()}
	peer := "http://127.0.0.1:" + testproc.QuietPort(tb)
	s.args = append([]string{
		"--data-dir", s.dir, "--listen-client-urls", scheme + s.address, "--advertise-client-urls", scheme + s.address,
		"--listen-peer-urls", peer, "--initial-advertise-peer-urls", peer, "--initial-cluster", "default=" + peer,
		"--heartbeat-interval", "20", "--election-timeout", "200", // a quick start, and short leases
	}, more...)
	s.Start()
	return s
}

// Address returns etcd's host:port.
func (s *Server) Address() string { return s.address }

// URI returns the value for cluster_uri.
func (s *Server) URI() string { return "etcd://" + s.address }

// Start starts a server that was stopped.
func (s *Server) Start() {
	s.tb.Helper()
	s.process = testproc.StartCommand(s.tb, testproc.ClusterTool(s.tb, "etcd", s.args...))
	s.process.WaitLog("ready to serve client requests")
}

// Stop kills the server, and keeps its data.
func (s *Server) Stop() {
	s.tb.Helper()
	s.process.Kill()
}

// Wipe removes the data of a server that was stopped.
func (s *Server) Wipe() {
	s.tb.Helper()
	if err := os.RemoveAll(s.dir); err != nil {
		s.tb.Fatal(err)
	}
}
