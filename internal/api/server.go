package api

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"baton/internal/access"
)

const (
	headerTimeout = 10 * time.Second
	readTimeout   = time.Minute // for a whole request
	writeTimeout  = time.Minute // for each write
	idleTimeout   = 2 * time.Minute
	// shutdownGrace is how long cancelled handlers have to tell their clients.
	shutdownGrace = time.Second
)

// Listen binds an address, and returns the URL that reaches it. Port 0 picks a free port.
func Listen(host string, port int) (net.Listener, string, error) {
	address := net.JoinHostPort(host, strconv.Itoa(port))
	listener, err := net.Listen("tcp", address)
	if errors.Is(err, syscall.EADDRINUSE) {
		return nil, "", fmt.Errorf("listen on %s: %w: stop the program that has port %d, or choose another port", address, syscall.EADDRINUSE, port)
	}
	if err != nil {
		return nil, "", fmt.Errorf("listen on %s: %w", address, err)
	}
	if host == "" {
		host = "localhost"
	}
	bound := listener.Addr().(*net.TCPAddr).Port
	return listener, "http://" + net.JoinHostPort(host, strconv.Itoa(bound)), nil
}

// ListenGuarded is Listen for a server: the listener speaks TLS if guard has a
// certificate. served is the class of the routes that generate text; the log
// warns if other machines can reach those, or the control routes, with no key.
func ListenGuarded(guard *access.Guard, served access.Class, host string, port int, log *slog.Logger) (net.Listener, string, error) {
	listener, url, err := Listen(host, port)
	if err != nil {
		return nil, "", err
	}
	if !listener.Addr().(*net.TCPAddr).IP.IsLoopback() {
		warnIfExposed(guard, served, log.With("address", listener.Addr().String()))
	}
	if cfg := guard.ServerTLS(); cfg != nil {
		return tls.NewListener(listener, cfg), "https" + strings.TrimPrefix(url, "http"), nil
	}
	return listener, url, nil
}

func warnIfExposed(guard *access.Guard, served access.Class, log *slog.Logger) {
	switch {
	case !guard.Guards(access.Internal):
		log.Warn("NO KEY IS SET: anyone who can reach this address can use and control this server; set api_keys and internal_request_auth_key, or listen on localhost")
	case !guard.Guards(served):
		log.Warn("NO API KEY IS SET: anyone who can reach this address can use the model; set api_keys, or listen on localhost")
	case guard.ServerTLS() == nil:
		log.Info("keys and prompts cross the network unencrypted: set tls, unless something else encrypts them")
	}
}

// Serve answers requests until ctx ends, then cancels those in progress with
// ErrShuttingDown. When it returns, the listener is closed and no handler runs.
func Serve(ctx context.Context, listener net.Listener, handler http.Handler, log *slog.Logger) error {
	requests, cancelRequests := context.WithCancelCause(context.WithoutCancel(ctx))
	conns := &connections{unused: map[net.Conn]struct{}{}}
	server := &http.Server{
		Handler:           handler,
		BaseContext:       func(net.Listener) context.Context { return requests },
		ConnState:         conns.track,
		ReadHeaderTimeout: headerTimeout,
		ReadTimeout:       readTimeout,
		IdleTimeout:       idleTimeout,
		ErrorLog:          slog.NewLogLogger(log.Handler(), slog.LevelWarn),
	}
	stopWatching := context.AfterFunc(ctx, func() { _ = listener.Close() }) // makes Serve return
	defer stopWatching()
	err := server.Serve(listener)

	cancelRequests(ErrShuttingDown)
	conns.closeUnused()
	grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), shutdownGrace)
	defer cancel()
	if server.Shutdown(grace) != nil {
		_ = server.Close() // cuts off clients that neither read nor send
	}
	conns.open.Wait()
	if ctx.Err() != nil {
		return nil
	}
	return fmt.Errorf("serve on %s: %w", listener.Addr(), err)
}

// connections makes up for two things in http.Server: Close does not wait for
// handlers, and Shutdown waits for connections that never sent a request.
type connections struct {
	open   sync.WaitGroup
	mu     sync.Mutex
	unused map[net.Conn]struct{}
}

func (c *connections) track(conn net.Conn, state http.ConnState) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.unused, conn)
	switch state {
	case http.StateNew:
		c.open.Add(1)
		c.unused[conn] = struct{}{}
	case http.StateClosed, http.StateHijacked:
		c.open.Done()
	}
}

func (c *connections) closeUnused() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for conn := range c.unused {
		_ = conn.Close() // it holds nothing to lose
	}
}
