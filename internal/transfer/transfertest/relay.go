package transfertest

import (
	"io"
	"net"
	"sync"
	"testing"
)

// Fault interferes with a connection. If it returns true, the rest is passed on; if not, the connection is cut.
type Fault func(toReceiver io.Writer, fromSender io.Reader) (carryOn bool)

// Cut is a Fault that ends the connection.
func Cut(io.Writer, io.Reader) bool { return false }

// Flip is a Fault that damages the next byte.
func Flip(to io.Writer, from io.Reader) bool {
	var b [1]byte
	n, _ := from.Read(b[:])
	b[0] ^= 0x40
	_, _ = to.Write(b[:n])
	return true
}

// Pause returns a Fault that holds everything back until resume is called, or the test ends.
func Pause(t testing.TB) (pause Fault, resume func()) {
	resumed := make(chan struct{})
	return func(io.Writer, io.Reader) bool {
		select {
		case <-resumed:
			return true
		case <-t.Context().Done():
			return false
		}
	}, sync.OnceFunc(func() { close(resumed) })
}

// Relay stands between a receiver and a sender's transfer port. It carries the KV itself only on TCP.
type Relay struct {
	Address string
	// Reached is closed when the fault begins.
	Reached chan struct{}
}

// StartRelay passes every connection on to sender, until the test ends. A fault
// happens on each connection after that many of the sender's bytes.
func StartRelay(t testing.TB, sender string, after int64, fault Fault) *Relay {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		panic(err) // it may not be the test's own goroutine
	}
	r := &Relay{Address: listener.Addr().String(), Reached: make(chan struct{})}
	reach := sync.OnceFunc(func() { close(r.Reached) })
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for {
			receiver, err := listener.Accept()
			if err != nil {
				return
			}
			go relay(receiver, sender, after, func(to io.Writer, from io.Reader) bool {
				reach()
				return fault(to, from)
			})
		}
	}()
	return r
}

func relay(receiver net.Conn, address string, after int64, fault Fault) {
	defer func() { _ = receiver.Close() }()
	sender, err := net.Dial("tcp", address)
	if err != nil {
		return
	}
	defer func() { _ = sender.Close() }()
	go func() {
		_, _ = io.Copy(sender, receiver)
		_ = sender.Close()
	}()
	if _, err := io.CopyN(receiver, sender, after); err == nil && fault(receiver, sender) {
		_, _ = io.Copy(receiver, sender)
	}
}
