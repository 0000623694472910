package launch

import (
	"cmp"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"strconv"
	"strings"
	"time"

	"baton/internal/access"
	"baton/internal/api"
	"baton/internal/config"
)

func discovers(cfg config.Disagg) bool { return cfg.Cluster != nil || cfg.MetadataFile != "" }

// connect completes cfg so that the router and its workers find and trust each
// other, and returns the router's guard.
func connect(cfg *config.Disagg, log *slog.Logger) (*access.Guard, error) {
	for _, section := range cfg.Sections() {
		if section.Kubernetes != nil {
			return nil, errors.New("kubernetes: baton up starts workers on this machine, where no Service finds them: remove the key, or run baton disaggregated")
		}
		if cfg.TLS.CAFile == "" {
			section.Worker.TLS = config.TLS{} // the certificate is for clients; the router calls its workers without TLS
		}
	}
	// Other users of this machine can reach the workers' ports. With discovery, a
	// key that nobody knows would also shut out the workers and routers that join.
	if !discovers(*cfg) {
		cfg.SetAuthKey(cmp.Or(cfg.InternalRequestAuthKey, config.Secret(rand.Text())))
	}
	guard, err := access.New(cfg.Access, log)
	if err == nil {
		err = tryCertificates(*cfg, guard, log)
	}
	if err == nil && cfg.Cluster != nil {
		err = joinCluster(cfg, log)
	}
	return guard, err
}

// tryCertificates shakes hands as the router will with each worker, whom it would otherwise await in vain.
func tryCertificates(cfg config.Disagg, router *access.Guard, log *slog.Logger) error {
	if cfg.TLS.CAFile == "" {
		return nil
	}
	for _, w := range plan(cfg) {
		guard, err := access.New(w.options.Access, log)
		if err != nil {
			return err
		}
		if guard.ServerTLS() == nil {
			return fmt.Errorf("tls.ca_file makes the router call its workers over TLS, but %s has no certificate: set tls.cert_file and tls.key_file", w.name)
		}
		if err := shakeHands(guard.ServerTLS(), router.ClientTLS(net.JoinHostPort(w.options.Host, "0"))); err != nil {
			return fmt.Errorf("the router would not trust %s: %w: tls.ca_file must have its authority, and its certificate must be for %s or for tls.server_name", w.name, err, w.options.Host)
		}
	}
	return nil
}

func shakeHands(server, client *tls.Config) error {
	listener, err := tls.Listen("tcp", workerHost+":0", server)
	if err != nil {
		return err
	}
	defer func() { _ = listener.Close() }()
	go func() {
		if conn, err := listener.Accept(); err == nil {
			_, _ = conn.Read(make([]byte, 1)) // shakes hands; the client has the reason of a failure
			_ = conn.Close()
		}
	}()
	conn, err := tls.DialWithDialer(&net.Dialer{Timeout: time.Minute}, "tcp", listener.Addr().String(), client)
	if err == nil {
		_ = conn.Close() // it carried nothing
	}
	return err
}

// joinCluster points the workers at the router, unless the store is etcd.
func joinCluster(cfg *config.Disagg, log *slog.Logger) error {
	if least := cfg.Cluster.MinimalInstances; least.Context > cfg.ContextServers.NumInstances || least.Generation > cfg.GenerationServers.NumInstances {
		log.Warn("disagg_cluster.minimal_instances asks for more workers than are started here, so the router waits for others to register")
	}
	if strings.HasPrefix(cfg.Cluster.URI, "etcd:") {
		return nil
	}
	if cfg.TLS.CertFile != "" && cfg.TLS.CAFile == "" {
		return errors.New("the workers register with a router that serves TLS, so they need its authority: set tls.ca_file")
	}
	listener, _, err := api.Listen(cfg.Hostname, cfg.Port)
	if err != nil {
		return err
	}
	bound, host := listener.Addr().(*net.TCPAddr), cfg.Hostname
	if bound.IP.IsUnspecified() {
		host = workerHost
	}
	cluster := *cfg.Cluster
	cfg.Port, cluster.URI = bound.Port, "http://"+net.JoinHostPort(host, strconv.Itoa(bound.Port))
	cfg.Cluster, cfg.ContextServers.Worker.Cluster, cfg.GenerationServers.Worker.Cluster = &cluster, &cluster, &cluster
	return listener.Close()
}
