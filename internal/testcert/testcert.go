// Package testcert makes certificates for loopback servers. Only tests import it.
package testcert

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"testing"
	"time"
)

// Name is in every certificate, beside localhost, 127.0.0.1 and ::1.
const Name = "baton.test"

// Files are the paths of a certificate for servers and clients, its key and its authority.
type Files struct{ Cert, Key, CA string }

// New writes files that the test's end removes.
func New(tb testing.TB) Files {
	tb.Helper()
	dir := tb.TempDir()
	f := Files{filepath.Join(dir, "tls.crt"), filepath.Join(dir, "tls.key"), filepath.Join(dir, "ca.crt")}
	f.Renew(tb)
	return f
}

// Renew replaces all three files, with another authority.
func (f Files) Renew(tb testing.TB) {
	tb.Helper()
	must := func(data []byte, err error) []byte {
		if err != nil {
			tb.Fatal(err)
		}
		return data
	}
	caKey, key := newKey(tb), newKey(tb)
	from, until := time.Now().Add(-time.Hour), time.Now().Add(time.Hour)
	ca := &x509.Certificate{
		Subject: pkix.Name{CommonName: "test authority"}, NotBefore: from, NotAfter: until,
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	}
	leaf := &x509.Certificate{
		Subject: pkix.Name{CommonName: Name}, NotBefore: from, NotAfter: until,
		DNSNames: []string{Name, "localhost"}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1), net.IPv6loopback},
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}
	for path, block := range map[string]*pem.Block{
		f.CA:   {Type: "CERTIFICATE", Bytes: must(x509.CreateCertificate(rand.Reader, ca, ca, caKey.Public(), caKey))},
		f.Cert: {Type: "CERTIFICATE", Bytes: must(x509.CreateCertificate(rand.Reader, leaf, ca, key.Public(), caKey))},
		f.Key:  {Type: "EC PRIVATE KEY", Bytes: must(x509.MarshalECPrivateKey(key))},
	} {
		must(nil, os.WriteFile(path, pem.EncodeToMemory(block), 0o600))
	}
}

func newKey(tb testing.TB) *ecdsa.PrivateKey {
	tb.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		tb.Fatal(err)
	}
	return key
}

// YAML returns the line of a config that names the files.
func (f Files) YAML() string {
	return fmt.Sprintf("tls: {cert_file: %q, key_file: %q, ca_file: %q}\n", f.Cert, f.Key, f.CA)
}

// Client trusts the authority as it is now, and no other.
func (f Files) Client(tb testing.TB) *http.Client {
	tb.Helper()
	ca, err := os.ReadFile(f.CA)
	if err != nil {
		tb.Fatal(err)
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(ca)
	return &http.Client{Transport: &http.Transport{DisableKeepAlives: true, TLSClientConfig: &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12}}}
}
