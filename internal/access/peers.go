package access

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"time"
)

const handshakeTimeout = 10 * time.Second

// Peers adapts base for calls to other servers of the cluster. Each request gets
// this server's key, and goes over TLS if tls.ca_file is set, even if its URL says http.
// Use it without following redirects, which would carry the key elsewhere.
func (g *Guard) Peers(base *http.Transport) http.RoundTripper {
	dial := base.DialContext
	if dial == nil {
		dial = new(net.Dialer).DialContext
	}
	if g.roots != nil {
		base.DialTLSContext = func(ctx context.Context, network, address string) (net.Conn, error) {
			conn, err := dial(ctx, network, address)
			if err != nil {
				return nil, err
			}
			return g.secure(ctx, conn, address)
		}
	}
	return peerTransport{g, base}
}

func (g *Guard) secure(ctx context.Context, conn net.Conn, address string) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	secured := tls.Client(conn, g.ClientTLS(address))
	if err := secured.HandshakeContext(ctx); err != nil {
		_ = conn.Close() // it carried nothing
		return nil, err
	}
	return secured, nil
}

type peerTransport struct {
	guard *Guard
	base  *http.Transport
}

func (t peerTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	r = r.Clone(r.Context())
	if t.guard.roots != nil {
		r.URL.Scheme = "https"
	}
	if t.guard.credential != "" {
		r.Header.Set("Authorization", "Bearer "+string(t.guard.credential))
	}
	return t.base.RoundTrip(r)
}
