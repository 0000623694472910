package link

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"
)

const (
	// maxHeadBytes bounds a response's head, with those of any interim responses.
	maxHeadBytes = 1 << 20
	// smallBody fits in any socket's buffer, so writing it cannot wait for the peer.
	smallBody = 8 << 10
)

// Request is a call to a host:port.
type Request struct {
	Address, Method string
	// Target is the escaped path, and any query.
	Target string
	// Header is sent beside Host and Content-Length.
	Header http.Header
	// Body is written piece by piece, with no copy.
	Body [][]byte
	// OnInterim, if set, is told each status from 100 to 199.
	OnInterim func(status int)
}

// UnsentError is the failure of a call whose request was not written in full, so that no server can have acted on it.
type UnsentError struct{ Err error }

func (e *UnsentError) Error() string { return e.Err.Error() }
func (e *UnsentError) Unwrap() error { return e.Err }

// Do returns once the head of a response has come. The end of ctx breaks the connection until the
// caller closes the body, which keeps the connection if all of the body was read, and else hangs up.
func (p *Pool) Do(ctx context.Context, r Request) (*http.Response, error) {
	if strings.ContainsAny(r.Target, " \r\n") {
		return nil, &UnsentError{fmt.Errorf("the path %q is not escaped", r.Target)}
	}
	response, wasKept, err := p.try(ctx, r)
	if err != nil && wasKept && r.Method == http.MethodGet { // the server may have closed it just then, and asking twice does no harm
		response, _, err = p.try(ctx, r)
	}
	return response, err
}

// try also reports whether its connection had served an earlier call.
func (p *Pool) try(ctx context.Context, r Request) (_ *http.Response, wasKept bool, _ error) {
	if err := ctx.Err(); err != nil {
		return nil, false, &UnsentError{err}
	}
	c, err := p.get(ctx, r.Address)
	if err != nil {
		return nil, false, &UnsentError{err}
	}
	wasKept = !c.idleSince.IsZero()
	call := &call{pool: p, conn: c, stopWatching: context.AfterFunc(ctx, c.hangUp)}
	call.send(r)
	response, err := c.readHead(r.OnInterim)
	if err != nil {
		_ = call.Close() // it never fails
		return nil, wasKept, call.explain(err)
	}
	call.body, call.closing, response.Body = response.Body, response.Close, call
	return response, wasKept, nil
}

// call is the body of a response.
type call struct {
	pool         *Pool
	conn         *conn // nil once closed
	stopWatching func() bool

	sending chan error // nil unless a large request may still be on its way
	sendErr error

	body           io.Reader
	ended, closing bool
}

// send leaves a large request to another goroutine, since a server may refuse it without reading it.
func (c *call) send(r Request) {
	length := 0
	for _, piece := range r.Body {
		length += len(piece)
	}
	if length <= smallBody {
		if c.sendErr = c.conn.write(r, length); c.sendErr != nil {
			c.conn.hangUp()
		}
		return
	}
	c.sending = make(chan error, 1)
	go func(to *conn, r Request, length int, sent chan<- error) { sent <- to.write(r, length) }(c.conn, r, length, c.sending)
}

var heads = sync.Pool{New: func() any { return new(bytes.Buffer) }}

func (c *conn) write(r Request, length int) error {
	head := heads.Get().(*bytes.Buffer)
	defer heads.Put(head)
	head.Reset()
	for _, text := range [...]string{r.Method, " ", r.Target, " HTTP/1.1\r\nHost: ", r.Address, "\r\n"} {
		head.WriteString(text)
	}
	if length > 0 || r.Method == http.MethodPost {
		head.WriteString("Content-Length: " + strconv.Itoa(length) + "\r\n")
	}
	_ = r.Header.Write(head) // a Buffer takes everything
	head.WriteString("\r\n")
	if length > smallBody {
		pieces := append(net.Buffers{head.Bytes()}, r.Body...)
		_, err := pieces.WriteTo(c.Conn)
		return err
	}
	for _, piece := range r.Body {
		head.Write(piece)
	}
	_, err := c.Write(head.Bytes())
	return err
}

func (c *conn) readHead(onInterim func(int)) (*http.Response, error) {
	c.limited.N = maxHeadBytes
	for {
		response, err := http.ReadResponse(c.from, nil)
		switch {
		case c.limited.N <= 0:
			return nil, fmt.Errorf("the head of its response is over %d MiB", maxHeadBytes>>20)
		case err != nil:
			return nil, err
		case response.StatusCode >= http.StatusOK:
			c.limited.N = math.MaxInt64
			return response, nil
		case onInterim != nil:
			onInterim(response.StatusCode)
		}
	}
}

// explain must follow Close, which ends any write.
func (c *call) explain(readErr error) error {
	if c.sending != nil {
		c.sendErr = <-c.sending
	}
	if c.sendErr != nil {
		return &UnsentError{c.sendErr}
	}
	return readErr
}

func (c *call) Read(p []byte) (int, error) {
	if c.conn == nil {
		return 0, http.ErrBodyReadAfterClose
	}
	n, err := c.body.Read(p)
	c.ended = errors.Is(err, io.EOF)
	return n, err
}

func (c *call) Close() error {
	if c.conn == nil {
		return nil
	}
	if c.stopWatching() && (c.ended || c.body == http.NoBody) && !c.closing && c.wasSent() && c.conn.from.Buffered() == 0 {
		c.pool.put(c.conn)
	} else {
		c.conn.hangUp()
	}
	c.conn = nil
	return nil
}

// wasSent ends a write that is still under way. One that is over may have yet to say so.
func (c *call) wasSent() bool {
	if c.sending == nil {
		return c.sendErr == nil
	}
	select {
	case err := <-c.sending:
		return err == nil
	default:
		return c.conn.SetWriteDeadline(time.Unix(1, 0)) == nil && <-c.sending == nil && c.conn.SetWriteDeadline(time.Time{}) == nil
	}
}
