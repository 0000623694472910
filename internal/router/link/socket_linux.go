//go:build !race

package link

import (
	"io"
	"net"
	"os"
	"syscall"
	"unsafe"
)

// briefBytes is the most that a read or a write can move while it still takes only microseconds.
const briefBytes = 8 << 10

// socket makes its brief reads and writes without telling the scheduler. They cannot block, and
// telling it wakes the runtime's monitor thread, which a router that sleeps between tokens pays for with each.
// It takes one Read and one Write at a time.
type socket struct {
	*net.TCPConn
	raw     syscall.RawConn
	in, out transfer
}

// transfer is the state of a system call. It is kept so that no call allocates a closure.
type transfer struct {
	trap  uintptr
	data  []byte
	moved int
	errno syscall.Errno
	try   func(fd uintptr) (done bool)
}

func quieten(conn net.Conn) net.Conn {
	tcp, ok := conn.(*net.TCPConn)
	if !ok {
		return conn
	}
	raw, err := tcp.SyscallConn()
	if err != nil {
		return conn
	}
	s := &socket{TCPConn: tcp, raw: raw, in: transfer{trap: syscall.SYS_READ}, out: transfer{trap: syscall.SYS_WRITE}}
	s.in.try, s.out.try = s.in.call, s.out.call
	return s
}

func (t *transfer) call(fd uintptr) (done bool) {
	for {
		moved, _, errno := syscall.RawSyscall(t.trap, fd, uintptr(unsafe.Pointer(&t.data[0])), uintptr(len(t.data)))
		if errno != syscall.EINTR {
			t.moved, t.errno = int(moved), errno
			return errno != syscall.EAGAIN
		}
	}
}

// run leaves deadlines, closing and waiting to package net, and words errors as that does.
func (s *socket) run(op string, when func(func(uintptr) bool) error, t *transfer, data []byte) (int, error) {
	t.data = data
	err := when(t.try)
	t.data = nil
	switch {
	case err != nil:
		return 0, err
	case t.errno != 0:
		return 0, &net.OpError{Op: op, Net: "tcp", Source: s.LocalAddr(), Addr: s.RemoteAddr(), Err: os.NewSyscallError(op, t.errno)}
	}
	return t.moved, nil
}

func (s *socket) Read(p []byte) (int, error) {
	if len(p) == 0 || len(p) > briefBytes {
		return s.TCPConn.Read(p)
	}
	n, err := s.run("read", s.raw.Read, &s.in, p)
	if n == 0 && err == nil {
		return 0, io.EOF
	}
	if failure, ok := err.(*net.OpError); ok { //nolint:errorlint // it comes unwrapped
		failure.Op = "read" // by which net/http knows a client that has merely left
	}
	return n, err
}

func (s *socket) Write(p []byte) (written int, err error) {
	if len(p) > briefBytes {
		return s.TCPConn.Write(p)
	}
	for written < len(p) && err == nil {
		var n int
		n, err = s.run("write", s.raw.Write, &s.out, p[written:])
		written += n
	}
	return written, err
}

// isEmpty reports whether a read would wait. It takes a byte if not.
func (s *socket) isEmpty() bool {
	s.in.data = make([]byte, 1)
	return s.raw.Control(func(fd uintptr) { s.in.call(fd) }) == nil && s.in.errno == syscall.EAGAIN
}
