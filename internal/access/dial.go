package access

import (
	"context"
	"net"
	"net/http"
)

// DialPeer connects to another server of the cluster as Peers does, for a caller that writes its own requests.
func (g *Guard) DialPeer(ctx context.Context, dialer *net.Dialer, address string) (net.Conn, error) {
	conn, err := dialer.DialContext(ctx, "tcp", address)
	if err != nil || g.roots == nil {
		return conn, err
	}
	return g.secure(ctx, conn, address)
}

// Authorize gives such a request this server's key, if it has one.
func (g *Guard) Authorize(header http.Header) {
	if g.credential != "" {
		header.Set("Authorization", "Bearer "+string(g.credential))
	}
}
