package router

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/url"
	"time"

	"baton/internal/api"
	"baton/internal/router/dialect"
)

const (
	dialTimeout = 5 * time.Second
	// idleTimeout is well below the 5 s after which TensorRT-LLM closes a connection.
	idleTimeout = time.Second

	maxErrorBytes = 1 << 20
)

// client calls workers. It follows no redirect and uses no proxy, so it reaches
// only the addresses that the operator listed.
type client struct {
	transport *http.Transport
	patience  time.Duration // for each wait on a worker
}

func newClient(patience time.Duration) *client {
	return &client{patience: patience, transport: &http.Transport{
		DialContext:         (&net.Dialer{Timeout: dialTimeout}).DialContext,
		IdleConnTimeout:     idleTimeout,
		MaxIdleConnsPerHost: 1024,
		DisableCompression:  true,
	}}
}

func (c *client) close() { c.transport.CloseIdleConnections() }

// message is a request to a worker.
type message struct {
	method, path string
	body         []byte
	entry        *api.Entry // only for Baton's workers
}

// call returns a successful response, which the caller must close, or an *api.Error.
func (c *client) call(ctx context.Context, w *worker, m message) (*response, error) {
	r := &response{worker: w, patience: c.patience}
	r.ctx, r.cancel = context.WithCancelCause(ctx)
	r.watchdog = time.AfterFunc(c.patience, func() { r.cancel(errSilent) })
	received, err := c.roundTrip(r.ctx, w, m)
	r.watchdog.Stop()
	if err != nil {
		defer r.cancel(nil)
		return nil, r.explain(err)
	}
	r.header, r.body = received.Header, received.Body
	w.isBaton.Store(r.header.Get(api.WorkerHeader) != "")
	if received.StatusCode/100 != 2 {
		defer r.close()
		body, _ := io.ReadAll(io.LimitReader(r, maxErrorBytes)) // even without it, the status says enough
		return nil, blame(w, dialect.ParseError(received.StatusCode, body))
	}
	return r, nil
}

func (c *client) roundTrip(ctx context.Context, w *worker, m message) (*http.Response, error) {
	target := url.URL{Scheme: "http", Host: w.address, Path: m.path}
	request, err := http.NewRequestWithContext(ctx, m.method, target.String(), bytes.NewReader(m.body))
	if err != nil {
		return nil, err
	}
	if m.body != nil {
		request.Header.Set("Content-Type", "application/json")
	}
	if m.entry != nil {
		request.Header.Set(api.RequestHeader, m.entry.Header())
	}
	return c.transport.RoundTrip(request)
}

// blame passes on a worker's error as it is if the client is at fault. A 401, 408
// or 429 is about the router's own call, and would mislead the client.
func blame(w *worker, e *api.Error) *api.Error {
	status := http.StatusBadGateway
	switch e.Status {
	case http.StatusTooManyRequests, http.StatusServiceUnavailable:
		status = http.StatusServiceUnavailable
	case http.StatusUnauthorized, http.StatusRequestTimeout:
	default:
		if e.Status/100 == 4 {
			return e
		}
	}
	return api.Errorf(status, "%v answered %d: %s", w, e.Status, e.Message)
}

// isRefusal reports whether a worker turned the request down as the client's mistake.
func isRefusal(err error) bool {
	e, ok := errors.AsType[*api.Error](err)
	return ok && e.Status/100 == 4
}
