package access

import (
	"crypto/tls"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"time"

	"baton/internal/config"
	"baton/internal/testcert"
)

func newGuard(t *testing.T, cfg config.Access) *Guard {
	t.Helper()
	g, err := New(cfg, slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	return g
}

// opened returns the classes that a header opens.
func opened(g *Guard, authorization string) string {
	var classes []string
	for _, class := range []Class{Open, Client, Peer, Internal} {
		if g.Check(class, &http.Request{Header: http.Header{"Authorization": {authorization}}}) == nil {
			classes = append(classes, string(class))
		}
	}
	return strings.Join(classes, " ")
}

func TestWhichKeyOpensWhichClass(t *testing.T) {
	const all = "open client peer internal"
	clients := []config.Secret{"first", "second"}
	for name, c := range map[string]struct {
		cfg                    config.Access
		none, client, internal string
	}{
		"no keys":        {config.Access{}, all, all, all},
		"API keys":       {config.Access{APIKeys: clients}, "open", all, "open"},
		"internal key":   {config.Access{InternalRequestAuthKey: "inner"}, "open client", "open client", all},
		"both":           {config.Access{APIKeys: clients, InternalRequestAuthKey: "inner"}, "open", "open client", all},
		"keyless router": {config.Access{InternalRequestAuthKey: "inner", AllowKeylessRouter: true}, "open client peer", "open client peer", all},
	} {
		g := newGuard(t, c.cfg)
		for want, headers := range map[*string][]string{
			&c.none:     {"", "Bearer", "Bearer ", "Bearer secon", "Bearer seconds", "Bearer SECOND", "second", "Basic Og==", "Token second"},
			&c.client:   {"Bearer first", "bearer  second", "Basic YW55OnNlY29uZA=="}, // any:second
			&c.internal: {"Bearer inner", "Bearer " + string(derivedToken("inner"))},
		} {
			for _, header := range headers {
				if got := opened(g, header); got != *want {
					t.Errorf("%s: %q opens %q, want %q", name, header, got, *want)
				}
			}
		}
	}
}

func TestAnthropicsHeaderCarriesAKey(t *testing.T) {
	g := newGuard(t, config.Access{APIKeys: []config.Secret{"first"}})
	for key, want := range map[string]error{"first": nil, "firs": errClientKey} {
		if err := g.Check(Client, &http.Request{Header: http.Header{"X-Api-Key": {key}}}); !errors.Is(err, want) {
			t.Errorf("%s: got %v, want %v", key, err, want)
		}
	}
}

// serve answers with the Authorization header that it gets.
func serve(t *testing.T, g *Guard) (address string) {
	t.Helper()
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.WriteString(w, r.Header.Get("Authorization"))
	}))
	server.Config.ErrorLog = slog.NewLogLogger(slog.DiscardHandler, slog.LevelError)
	server.Listener = tls.NewListener(server.Listener, g.ServerTLS())
	server.Start()
	t.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

func call(g *Guard, address string) (string, error) {
	response, err := (&http.Client{Transport: g.Peers(&http.Transport{DisableKeepAlives: true})}).Get("http://" + address)
	if err != nil {
		return "", err
	}
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(response.Body)
	return string(body), err
}

func withFiles(files testcert.Files) config.Access {
	return config.Access{InternalRequestAuthKey: "inner", TLS: config.TLS{CertFile: files.Cert, KeyFile: files.Key, CAFile: files.CA}}
}

func TestPeersCheckTheCertificateAndDoNotSendTheKeyItself(t *testing.T) {
	cfg := withFiles(testcert.New(t))
	g := newGuard(t, cfg)
	address := serve(t, g)
	if sent, err := call(g, address); err != nil || strings.Contains(sent, "inner") || !strings.HasSuffix(opened(g, sent), "internal") {
		t.Errorf("sent %q, %v", sent, err)
	}
	if _, err := call(newGuard(t, withFiles(testcert.New(t))), address); err == nil {
		t.Error("a certificate of another authority was trusted")
	}
	for name, trusted := range map[string]bool{testcert.Name: true, "other.test": false} {
		cfg.TLS.ServerName = name
		if _, err := call(newGuard(t, cfg), address); (err == nil) != trusted {
			t.Errorf("server_name %s: %v", name, err)
		}
	}
	if got := g.ClientTLS(net.JoinHostPort("::1", "1")).ServerName; got != "::1" {
		t.Errorf("an IPv6 peer is checked as %q", got)
	}
}

func TestRenewedCertificatesAreUsedAndBrokenOnesAreNot(t *testing.T) {
	files := testcert.New(t)
	g := newGuard(t, withFiles(files))
	address := serve(t, g)
	wantTrusted := func(by *Guard) {
		t.Helper()
		g.certificate.mu.Lock()
		g.certificate.checked, g.roots.checked = time.Time{}, time.Time{}
		g.certificate.mu.Unlock()
		if _, err := call(by, address); err != nil {
			t.Error(err)
		}
	}
	files.Renew(t)
	wantTrusted(newGuard(t, withFiles(files)))
	wantTrusted(g)
	if err := os.WriteFile(files.Key, []byte("half written"), 0o600); err != nil {
		t.Fatal(err)
	}
	wantTrusted(g)
}

func TestBadFilesAreNamed(t *testing.T) {
	files, other := testcert.New(t), testcert.New(t)
	for want, cfg := range map[string]config.TLS{
		files.Cert + "x: no such file":       {CertFile: files.Cert + "x", KeyFile: files.Key},
		other.Key + ": tls: private key":     {CertFile: files.Cert, KeyFile: other.Key},
		files.Key + ": found no certificate": {CAFile: files.Key},
	} {
		if _, err := New(config.Access{TLS: cfg}, slog.New(slog.DiscardHandler)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}
