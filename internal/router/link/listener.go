package link

import "net"

// Listener gives the connections of a server the same cheap reads and writes as a Pool's.
type Listener struct{ net.Listener }

// Accept leaves a connection that speaks TLS as it is.
func (l Listener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	return quieten(conn), err
}
