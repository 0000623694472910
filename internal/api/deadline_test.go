package api

import (
	"bufio"
	"context"
	"io"
	"log/slog"
	"net"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"baton/internal/access"
)

// pipeListener is a simulated listener, whose connections follow simulated time.
type pipeListener struct {
	conns  chan net.Conn
	closed context.Context
	close  context.CancelFunc
}

func (l pipeListener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.closed.Done():
		return nil, net.ErrClosed
	}
}

func (l pipeListener) Close() error   { l.close(); return nil }
func (l pipeListener) Addr() net.Addr { return &net.TCPAddr{} }

// postThroughPipe sends a body that claims two bytes. respond runs if they arrive.
func postThroughPipe(t *testing.T, body string, respond func(context.Context, *Responder) error) *bufio.Reader {
	t.Helper()
	mux := NewGuardedMux(new(access.Guard), NewRegistry())
	mux.Route(access.Client, http.MethodPost, string(Chat), func(w http.ResponseWriter, r *http.Request) {
		to := NewResponder(w)
		_, err := ReadBody(r)
		if err == nil {
			err = respond(r.Context(), to)
		}
		if err != nil {
			to.Fail(AsError(r.Context(), err))
		}
	})
	listener := pipeListener{conns: make(chan net.Conn)}
	listener.closed, listener.close = context.WithCancel(context.Background())
	served := make(chan error)
	go func() { served <- Serve(t.Context(), listener, mux, slog.New(slog.DiscardHandler)) }()
	client, server := net.Pipe()
	listener.conns <- server
	t.Cleanup(func() {
		_ = client.Close()
		if err := <-served; err != nil {
			t.Error(err)
		}
	})
	if _, err := io.WriteString(client, "POST "+string(Chat)+" HTTP/1.1\r\nHost: test\r\nContent-Length: 2\r\n\r\n"+body); err != nil {
		t.Fatal(err)
	}
	return bufio.NewReader(client)
}

func expectStatus(t *testing.T, from *bufio.Reader, want int) {
	t.Helper()
	response, err := http.ReadResponse(from, nil)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != want {
		t.Errorf("got status %d, want %d", response.StatusCode, want)
	}
}

func TestAnAnswerMayTakeAnyTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		expectStatus(t, postThroughPipe(t, "{}", func(ctx context.Context, to *Responder) error {
			time.Sleep(time.Hour)
			if err := ctx.Err(); err != nil {
				return err
			}
			return to.Answer("late")
		}), http.StatusOK)
	})
}

func TestASlowBodyTimesOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		expectStatus(t, postThroughPipe(t, "{", nil), http.StatusRequestTimeout)
	})
}

func TestAClientThatDoesNotReadIsDropped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began, flushed := time.Now(), make(chan error)
		postThroughPipe(t, "{}", func(_ context.Context, to *Responder) error {
			to.Queue([]byte("unread"))
			flushed <- to.Flush()
			return nil
		})
		if err := <-flushed; err == nil || time.Since(began) != writeTimeout {
			t.Errorf("got %v after %v", err, time.Since(began))
		}
	})
}
