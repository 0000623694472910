// Package link makes HTTP/1.1 calls on the caller's own goroutine, over connections that it keeps.
//
// http.Transport runs two goroutines for each connection, and hands every call from one to the
// other and back. That was a fifth of a router's CPU time, and much of an open stream's memory.
// Reading and writing headers and bodies is still left to net/http, and timeouts and the retry of a POST to the caller.
package link

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"slices"
	"sync"
	"syscall"
	"time"
)

// maxIdle bounds the connections that wait for a call to one address.
const maxIdle = 1024

// Pool keeps connections between calls. It is safe for concurrent use.
type Pool struct {
	dial        func(ctx context.Context, address string) (net.Conn, error)
	idleTimeout time.Duration

	mu      sync.Mutex
	idle    map[string][]*conn // oldest first; nil once closed
	sweeper *time.Timer        // runs while any is idle
}

// NewPool returns a Pool that never uses a connection that has been idle for idleTimeout.
func NewPool(dial func(ctx context.Context, address string) (net.Conn, error), idleTimeout time.Duration) *Pool {
	return &Pool{dial: dial, idleTimeout: idleTimeout, idle: map[string][]*conn{}}
}

type conn struct {
	net.Conn
	address   string
	socket    net.Conn         // beneath any TLS
	limited   io.LimitedReader // bounds a response's head
	from      *bufio.Reader
	idleSince time.Time
}

func (p *Pool) get(ctx context.Context, address string) (*conn, error) {
	for c := p.takeIdle(address); c != nil; c = p.takeIdle(address) {
		if time.Since(c.idleSince) < p.idleTimeout && c.isQuiet() {
			return c, nil
		}
		c.hangUp()
	}
	dialed, err := p.dial(ctx, address)
	if err != nil {
		return nil, err
	}
	dialed = quieten(dialed)
	c := &conn{Conn: dialed, address: address, socket: dialed, limited: io.LimitedReader{R: dialed}}
	if secured, ok := dialed.(*tls.Conn); ok {
		c.socket = secured.NetConn()
	}
	c.from = bufio.NewReader(&c.limited)
	return c, nil
}

func (p *Pool) takeIdle(address string) *conn {
	p.mu.Lock()
	defer p.mu.Unlock()
	idle := p.idle[address]
	if len(idle) == 0 {
		return nil
	}
	last := len(idle) - 1
	c := idle[last]
	p.idle[address] = slices.Delete(idle, last, last+1)
	return c
}

func (p *Pool) put(c *conn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.idle == nil || len(p.idle[c.address]) >= maxIdle {
		c.hangUp()
		return
	}
	c.idleSince, p.idle[c.address] = time.Now(), append(p.idle[c.address], c)
	if p.sweeper == nil {
		p.sweeper = time.AfterFunc(p.idleTimeout, p.sweep)
	}
}

func (p *Pool) sweep() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for address, idle := range p.idle {
		p.idle[address] = slices.DeleteFunc(idle, func(c *conn) bool {
			expired := time.Since(c.idleSince) >= p.idleTimeout
			if expired {
				c.hangUp()
			}
			return expired
		})
		if len(p.idle[address]) == 0 {
			delete(p.idle, address)
		}
	}
	if len(p.idle) == 0 {
		p.sweeper = nil
	} else {
		p.sweeper.Reset(p.idleTimeout)
	}
}

// Close closes the idle connections now, and the others when their calls end.
func (p *Pool) Close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, idle := range p.idle {
		for _, c := range idle {
			c.hangUp()
		}
	}
	if p.idle = nil; p.sweeper != nil {
		p.sweeper.Stop()
	}
}

// hangUp closes the socket itself, since TLS would wait to say goodbye.
func (c *conn) hangUp() { _ = c.socket.Close() } // nothing is left to send

// isQuiet reports whether the peer has neither closed c nor sent anything while it was idle.
func (c *conn) isQuiet() bool {
	if quick, ok := c.socket.(interface{ isEmpty() bool }); ok {
		return quick.isEmpty()
	}
	socket, ok := c.socket.(syscall.Conn)
	if !ok {
		return false
	}
	raw, err := socket.SyscallConn()
	if err != nil {
		return false
	}
	var peeked error
	err = raw.Control(func(fd uintptr) {
		var next [1]byte
		_, peeked = syscall.Read(int(fd), next[:]) // Go's sockets do not block
	})
	return err == nil && errors.Is(peeked, syscall.EAGAIN)
}
