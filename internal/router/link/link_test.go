package link

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// caller is a Pool that counts its connections.
type caller struct {
	*Pool
	t       *testing.T
	address string
	dials   atomic.Int64
}

func newCaller(t *testing.T, address string, secure *tls.Config, idleTimeout time.Duration) *caller {
	c := &caller{t: t, address: address}
	c.Pool = NewPool(func(ctx context.Context, address string) (net.Conn, error) {
		if c.dials.Add(1); secure != nil {
			return (&tls.Dialer{Config: secure}).DialContext(ctx, "tcp", address)
		}
		return new(net.Dialer).DialContext(ctx, "tcp", address)
	}, idleTimeout)
	t.Cleanup(c.Close)
	return c
}

func serve(t *testing.T, handler http.HandlerFunc) *caller {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return newCaller(t, server.Listener.Addr().String(), nil, time.Hour)
}

// serveRaw hands each connection to a simulated server, once the head of a request has come.
func serveRaw(t *testing.T, answer func(net.Conn)) *caller {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			context.AfterFunc(t.Context(), func() { _ = conn.Close() })
			if _, err := http.ReadRequest(bufio.NewReader(conn)); err == nil {
				answer(conn)
			}
		}
	}()
	return newCaller(t, listener.Addr().String(), nil, time.Hour)
}

func (c *caller) post(ctx context.Context, body ...[]byte) (*http.Response, error) {
	return c.Do(ctx, Request{Address: c.address, Method: http.MethodPost, Target: "/a?b=c", Header: http.Header{"X-Note": {"one\r\nX-Other: two"}}, Body: body})
}

func (c *caller) text(body ...[]byte) string {
	c.t.Helper()
	response, err := c.post(c.t.Context(), body...)
	if err != nil {
		c.t.Fatal(err)
	}
	defer func() { _ = response.Body.Close() }()
	text, err := io.ReadAll(response.Body)
	if err != nil {
		c.t.Fatal(err)
	}
	return string(text)
}

func (c *caller) expectDials(want int64) {
	c.t.Helper()
	if got := c.dials.Load(); got != want {
		c.t.Errorf("made %d connections, want %d", got, want)
	}
}

func echo(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	_, _ = fmt.Fprintf(w, "%s %s %q %s", r.Method, r.URL, r.Header.Get("X-Other"), body)
}

func TestCallsShareAConnection(t *testing.T) {
	secured := httptest.NewTLSServer(http.HandlerFunc(echo))
	defer secured.Close()
	overTLS := newCaller(t, secured.Listener.Addr().String(), secured.Client().Transport.(*http.Transport).TLSClientConfig, time.Hour)
	for _, c := range []*caller{serve(t, echo), overTLS} {
		for _, size := range []int{0, 10, smallBody - 2, 1 << 20} {
			middle := strings.Repeat("x", size)
			if got, want := c.text([]byte("<"), []byte(middle), []byte(">")), `POST /a?b=c "" <`+middle+">"; got != want {
				t.Errorf("a body of %d bytes came back as %.40q", size, got)
			}
		}
		c.expectDials(1)
	}
}

func TestAConnectionIsNotUsedAgainIf(t *testing.T) {
	const ok = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"
	for name, answer := range map[string]string{
		"the server says so":       strings.Replace(ok, "\r\n", "\r\nConnection: close\r\n", 1),
		"more than a body follows": ok + ok,
	} {
		t.Run(name, func(t *testing.T) {
			c := serveRaw(t, func(conn net.Conn) { _, _ = io.WriteString(conn, answer) })
			c.text()
			c.text()
			c.expectDials(2)
		})
	}
	t.Run("the server has closed it", func(t *testing.T) {
		conns := make(chan net.Conn, 2)
		c := serveRaw(t, func(conn net.Conn) { _, _ = io.WriteString(conn, ok); conns <- conn })
		c.text()
		_ = (<-conns).Close()
		_, _ = c.idle[c.address][0].socket.Read(make([]byte, 1)) // returns once the news has arrived
		c.text()
		c.expectDials(2)
	})
	t.Run("it was idle for too long", func(t *testing.T) {
		closed := make(chan struct{})
		c := serveRaw(t, func(conn net.Conn) { _, _ = io.WriteString(conn, ok); _, _ = io.Copy(io.Discard, conn); close(closed) })
		c.idleTimeout = time.Millisecond
		c.text()
		<-closed
	})
}

// The server takes a request on a kept connection, and closes it without an answer.
func TestI1_OnlyAGetIsSentAgain(t *testing.T) {
	for method, dials := range map[string]int64{http.MethodGet: 2, http.MethodPost: 1} {
		var calls atomic.Int32
		c := serve(t, func(http.ResponseWriter, *http.Request) {
			if calls.Add(1) == 2 {
				panic(http.ErrAbortHandler)
			}
		})
		c.text()
		response, err := c.Do(t.Context(), Request{Address: c.address, Method: method, Target: "/"})
		if err == nil {
			_ = response.Body.Close()
		}
		if (err == nil) != (method == http.MethodGet) {
			t.Errorf("%s: got %v", method, err)
		}
		c.expectDials(dials)
	}
}

func TestLeavingHangsUp(t *testing.T) {
	for _, byContext := range []bool{false, true} {
		left := make(chan struct{})
		c := serve(t, func(w http.ResponseWriter, r *http.Request) {
			w.(http.Flusher).Flush()
			<-r.Context().Done()
			close(left)
		})
		ctx, cancel := context.WithCancel(t.Context())
		response, err := c.post(ctx)
		if err != nil {
			t.Fatal(err)
		}
		if byContext {
			cancel()
			if _, err := io.ReadAll(response.Body); err == nil {
				t.Error("a cancelled body looks whole")
			}
		}
		_ = response.Body.Close()
		<-left
		cancel()
	}
}

func TestARefusalIsHeardWhileALargeRequestIsBeingSent(t *testing.T) {
	c := serveRaw(t, func(conn net.Conn) { _, _ = io.WriteString(conn, "HTTP/1.1 429 Busy\r\nContent-Length: 4\r\n\r\nbusy") })
	large := slices.Repeat([][]byte{make([]byte, 1<<20)}, 64)
	if first, second := c.text(large...), c.text(large...); first != "busy" || second != "busy" {
		t.Errorf("got %q and %q", first, second)
	}
	c.expectDials(2)
}

func TestOnlyARequestThatWasNotWrittenIsUnsent(t *testing.T) {
	hangingUp := serveRaw(t, func(conn net.Conn) { _ = conn.Close() })
	undialable := &caller{Pool: NewPool(func(context.Context, string) (net.Conn, error) { return nil, errors.New("no route") }, time.Hour)}
	for name, test := range map[string]struct {
		*caller
		megabytes int
		unsent    bool
	}{"written": {hangingUp, 0, false}, "cut off": {hangingUp, 64, true}, "never connected": {undialable, 0, true}} {
		_, err := test.post(t.Context(), slices.Repeat([][]byte{make([]byte, 1<<20)}, test.megabytes)...)
		if _, unsent := errors.AsType[*UnsentError](err); err == nil || unsent != test.unsent {
			t.Errorf("%s: got %#v", name, err)
		}
	}
}

func TestInterimResponsesAreToldAndBounded(t *testing.T) {
	c := serve(t, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusProcessing) })
	var told []int
	response, err := c.Do(t.Context(), Request{Address: c.address, Method: http.MethodGet, Target: "/", OnInterim: func(status int) { told = append(told, status) }})
	if err != nil || response.StatusCode != http.StatusOK || !slices.Equal(told, []int{http.StatusProcessing}) {
		t.Fatalf("got %v, %v after %v", response, err, told)
	}
	_ = response.Body.Close()

	endless := serveRaw(t, func(conn net.Conn) {
		_, _ = io.WriteString(conn, strings.Repeat("HTTP/1.1 102 Processing\r\n\r\n", 1<<16))
	})
	if _, err := endless.post(t.Context()); err == nil || !strings.Contains(err.Error(), "over 1 MiB") {
		t.Errorf("got %v", err)
	}
}

func TestAcceptedConnectionsBehaveAsPlainOnes(t *testing.T) {
	plain, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = plain.Close() }()
	client, err := net.Dial("tcp", plain.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = client.Close() }()
	conn, err := Listener{plain}.Accept()
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = conn.Close() }()

	_ = conn.SetDeadline(time.Now().Add(20 * time.Millisecond))
	piece, written := make([]byte, 5000), 0
	for n := 0; err == nil; written += n { // until the buffers are full, which cuts a write short
		n, err = conn.Write(piece)
	}
	_, readErr := conn.Read(piece)
	for _, err := range []error{err, readErr} {
		if failure, ok := errors.AsType[net.Error](err); !ok || !failure.Timeout() {
			t.Errorf("got %v, want a timeout", err)
		}
	}
	_ = conn.SetDeadline(time.Time{})
	_ = conn.(interface{ CloseWrite() error }).CloseWrite()
	if arrived, err := io.Copy(io.Discard, client); int(arrived) != written || err != nil {
		t.Errorf("%d bytes of %d arrived: %v", arrived, written, err)
	}
	_ = client.Close()
	if n, err := conn.Read(piece); n != 0 || !errors.Is(err, io.EOF) {
		t.Errorf("after the end, got %d bytes and %v", n, err)
	}
}
