package router

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"net"
	"net/http"
	"net/url"
	"time"

	"baton/internal/access"
	"baton/internal/api"
	"baton/internal/router/dialect"
	"baton/internal/router/failover"
	"baton/internal/router/link"
)

const (
	dialTimeout = 5 * time.Second
	// idleTimeout is well below the 5 s after which TensorRT-LLM closes a connection.
	idleTimeout = time.Second

	// getTimeout is for the routes that a worker answers without any work.
	getTimeout = 3 * time.Second

	maxErrorBytes = 1 << 20
)

// client calls workers. It follows no redirect and uses no proxy, so it reaches
// only the addresses that the operator or discovery listed.
type client struct {
	guard    *access.Guard
	links    *link.Pool    // for requests
	patience time.Duration // for each wait on a worker, in a call that has no deadline

	transport *http.Transport   // for probes and telemetry
	peers     http.RoundTripper // the transport, with the internal key and TLS
}

func newClient(guard *access.Guard, patience time.Duration) *client {
	dialer := &net.Dialer{Timeout: dialTimeout}
	dial := func(ctx context.Context, address string) (net.Conn, error) {
		return guard.DialPeer(ctx, dialer, address)
	}
	transport := &http.Transport{DialContext: dialer.DialContext, IdleConnTimeout: idleTimeout, MaxIdleConnsPerHost: 8, DisableCompression: true}
	return &client{guard: guard, links: link.NewPool(dial, idleTimeout), patience: patience, transport: transport, peers: guard.Peers(transport)}
}

func (c *client) close() {
	c.links.Close()
	c.transport.CloseIdleConnections()
}

// message is a request to a worker.
type message struct {
	method, path, query string
	body                []byte
	object              api.Object  // in place of body, unless it is zero
	header              http.Header // which sending it adds to
	onInterim           func(status int)
}

var jsonType = []string{"application/json"}

func (m message) pieces() [][]byte {
	switch {
	case !m.object.IsZero():
		return m.object.Pieces()
	case m.body != nil:
		return [][]byte{m.body}
	}
	return nil
}

func (c *client) request(w *worker, m message) link.Request {
	target := url.URL{Path: m.path, RawQuery: m.query}
	r := link.Request{Address: w.address, Method: m.method, Target: target.RequestURI(), Header: m.header, Body: m.pieces(), OnInterim: m.onInterim}
	if r.Header == nil {
		r.Header = http.Header{}
	}
	if r.Body != nil && r.Header["Content-Type"] == nil {
		r.Header["Content-Type"] = jsonType
	}
	c.guard.Authorize(r.Header)
	return r
}

// call returns a successful response, which the caller must close, or a *callError.
func (c *client) call(ctx context.Context, w *worker, m message) (*response, error) {
	r, err := c.open(ctx, w, m)
	if err != nil || r.code/100 == 2 {
		return r, err
	}
	defer r.close()
	body, _ := io.ReadAll(io.LimitReader(r, maxErrorBytes)) // even without it, the status says enough
	return nil, w.answered(dialect.ParseError(r.code, body))
}

// open is call for a response of any status.
func (c *client) open(ctx context.Context, w *worker, m message) (*response, error) {
	r := &response{worker: w, patience: c.patience}
	if _, bounded := ctx.Deadline(); bounded {
		r.patience = math.MaxInt64 // a short --request_timeout must not cut off a release
	}
	r.ctx, r.cancel = context.WithCancelCause(ctx)
	w.track(r)
	r.watchdog = time.AfterFunc(r.patience, func() { r.cancel(errSilent) })
	received, err := c.links.Do(r.ctx, c.request(w, m))
	r.watchdog.Stop()
	if err != nil {
		defer r.close()
		failure := r.explain(err)
		if failure.unsent && ctx.Err() == nil { // so far, only if it could not connect
			w.setState(failover.Down)
		}
		_, failure.unsent = errors.AsType[*link.UnsentError](err)
		return nil, failure
	}
	r.code, r.header, r.body, r.length = received.StatusCode, received.Header, received.Body, received.ContentLength
	if r.header[api.StatusHeader] != nil {
		r.status, _ = api.ParseStatus(r.header)
	}
	w.heard(received, r.status)
	return r, nil
}

// roundTrip is for the calls that no client waits for.
func (c *client) roundTrip(ctx context.Context, w *worker, m message) (*http.Response, error) {
	target := url.URL{Scheme: "http", Host: w.address, Path: m.path, RawQuery: m.query}
	request, err := http.NewRequestWithContext(ctx, m.method, target.String(), bytes.NewReader(m.body))
	if err != nil {
		return nil, err
	}
	if m.body != nil {
		request.Header.Set("Content-Type", "application/json")
	}
	maps.Copy(request.Header, m.header)
	return c.peers.RoundTrip(request)
}

// observe calls a route that is only for telemetry. How that goes says nothing of whether
// w can serve, so unlike call it leaves w's state alone.
func (c *client) observe(ctx context.Context, w *worker, m message) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, getTimeout)
	defer cancel()
	response, err := c.roundTrip(ctx, w, m)
	if err != nil {
		return nil, err
	}
	defer func() { _ = response.Body.Close() }() // it was only read
	if response.StatusCode/100 != 2 {
		return nil, fmt.Errorf("%s %s: status %d", m.method, m.path, response.StatusCode)
	}
	return io.ReadAll(io.LimitReader(response.Body, maxAnswerBytes))
}

// get reads a small answer that should come at once.
func (c *client) get(ctx context.Context, w *worker, path string) ([]byte, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, getTimeout, errSlow)
	defer cancel()
	response, err := c.call(ctx, w, message{method: http.MethodGet, path: path})
	if err != nil {
		return nil, err
	}
	defer response.close()
	return response.readAll()
}
