package access

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"net"

	"baton/internal/config"
)

type (
	certificate = *tls.Certificate
	roots       = *x509.CertPool
)

func (g *Guard) loadTLS(cfg config.TLS, log *slog.Logger) (err error) {
	g.serverName = cfg.ServerName
	if cfg.CertFile != "" {
		if g.certificate, err = newReloader(log, parseCertificate, cfg.CertFile, cfg.KeyFile); err != nil {
			return fmt.Errorf("load the TLS certificate and its key: %w", err)
		}
	}
	if cfg.CAFile != "" {
		if g.roots, err = newReloader(log, parseRoots, cfg.CAFile); err != nil {
			return fmt.Errorf("load the TLS authority: %w", err)
		}
	}
	return nil
}

func parseCertificate(files [][]byte) (certificate, error) {
	pair, err := tls.X509KeyPair(files[0], files[1])
	if err != nil {
		return nil, fmt.Errorf("%w: give a certificate and its private key, both in PEM form", err)
	}
	return &pair, nil
}

func parseRoots(files [][]byte) (roots, error) {
	pool := x509.NewCertPool()
	if !pool.AppendCertsFromPEM(files[0]) {
		return nil, errors.New("found no certificate: give one or more in PEM form")
	}
	return pool, nil
}

// ServerTLS is for listeners, and nil without tls.cert_file. It follows a renewed certificate.
func (g *Guard) ServerTLS() *tls.Config {
	if g.certificate == nil {
		return nil
	}
	return &tls.Config{
		MinVersion:     tls.VersionTLS12,
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return g.certificate.current(), nil },
	}
}

// ClientTLS is for one connection to the peer at host:port, and nil without
// tls.ca_file. Ask again for each connection, so that a renewed authority counts.
func (g *Guard) ClientTLS(address string) *tls.Config {
	if g.roots == nil {
		return nil
	}
	host, _, _ := net.SplitHostPort(address) // without a name, the handshake fails and says so
	return &tls.Config{MinVersion: tls.VersionTLS12, RootCAs: g.roots.current(), ServerName: cmp.Or(g.serverName, host)}
}

// TransferTLS returns ServerTLS and ClientTLS for KV transfers, or two nils if
// those are plain. Every worker both sends and receives, so it needs all three files.
func (g *Guard) TransferTLS() (server *tls.Config, client func(address string) *tls.Config) {
	if g.certificate == nil || g.roots == nil {
		return nil, nil
	}
	return g.ServerTLS(), g.ClientTLS
}

// StoreTLS is for a client of etcd. It trusts the system's authorities unless
// files has one, and presents the certificate in files, if there is one.
func StoreTLS(files config.TLS, log *slog.Logger) (*tls.Config, error) {
	var g Guard
	if err := g.loadTLS(files, log); err != nil {
		return nil, err
	}
	cfg := &tls.Config{MinVersion: tls.VersionTLS12}
	if g.roots != nil {
		cfg.RootCAs = g.roots.current()
	}
	if g.certificate != nil {
		cfg.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return g.certificate.current(), nil }
	}
	return cfg, nil
}
