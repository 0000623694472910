//go:build !linux || race

package link

import "net"

// quieten does nothing where system calls go through libc, or where the race detector must see them.
func quieten(conn net.Conn) net.Conn { return conn }
