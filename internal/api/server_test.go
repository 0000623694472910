package api

import (
	"context"
	"io"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/tidwall/gjson"
	"go.uber.org/goleak"

	"baton/internal/access"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// serve returns a server's URL, and a function that stops it and waits.
func serve(t *testing.T, handler http.HandlerFunc) (string, func()) {
	t.Helper()
	listener, url, err := Listen("127.0.0.1", 0)
	if err != nil {
		t.Fatal(err)
	}
	mux := NewGuardedMux(new(access.Guard), NewRegistry())
	mux.Route(access.Client, http.MethodPost, string(Chat), handler)
	ctx, cancel := context.WithCancel(t.Context())
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		if err := Serve(ctx, listener, mux, slog.New(slog.DiscardHandler)); err != nil {
			t.Error(err)
		}
	}()
	stop := func() { cancel(); <-stopped }
	t.Cleanup(stop)
	return url, stop
}

func do(t *testing.T, method, url string, body io.Reader) *http.Response {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), method, url, body)
	if err != nil {
		t.Fatal(err)
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = response.Body.Close() })
	return response
}

func readAll(t *testing.T, response *http.Response) string {
	t.Helper()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		t.Fatal(err)
	}
	return string(body)
}

func TestErrorsHaveOpenAIsShape(t *testing.T) {
	url, _ := serve(t, func(w http.ResponseWriter, r *http.Request) {
		if _, err := ReadBody(r); err != nil {
			NewResponder(w).Fail(AsError(r.Context(), err))
		}
	})
	tooLarge := strings.Repeat(" ", MaxBodyBytes+1)
	for _, c := range []struct {
		method, path string
		body         io.Reader
		status       int
	}{
		{http.MethodGet, "/nowhere", nil, http.StatusNotFound},
		{http.MethodGet, string(Chat), nil, http.StatusMethodNotAllowed},
		{http.MethodPost, string(Chat), strings.NewReader(tooLarge), http.StatusRequestEntityTooLarge},
		{http.MethodPost, string(Chat), io.MultiReader(strings.NewReader(tooLarge)), http.StatusRequestEntityTooLarge}, // of unknown length
	} {
		response := do(t, c.method, url+c.path, c.body)
		detail := gjson.Get(readAll(t, response), "error")
		if response.StatusCode != c.status || detail.Get("@keys").Raw != `["message","type","param","code"]` || detail.Get("message").Str == "" {
			t.Errorf("%s %s: got %d %s, want %d", c.method, c.path, response.StatusCode, detail.Raw, c.status)
		}
	}
	if response := do(t, http.MethodPost, url+string(Chat), strings.NewReader(tooLarge[1:])); response.StatusCode != http.StatusOK {
		t.Errorf("a body at the limit got %d", response.StatusCode)
	}
}

func TestShutdownEndsStreamsWithAnError(t *testing.T) {
	url, stop := serve(t, func(w http.ResponseWriter, r *http.Request) {
		to := NewResponder(w)
		to.Queue([]byte("first"))
		if err := to.Flush(); err != nil {
			t.Error(err)
		}
		<-r.Context().Done()
		to.Fail(AsError(r.Context(), r.Context().Err()))
	})
	response := do(t, http.MethodPost, url+string(Chat), nil)
	stop()
	want := "data: first\n\n" + `data: {"error":{"message":"the server is shutting down","type":"server_error","param":null,"code":null},"object":"error",` +
		`"message":"the server is shutting down","type":"InternalServerError","param":null,"code":503,"detail":"the server is shutting down"}` + "\n\n"
	if got := readAll(t, response); got != want || response.Header.Get("Content-Type") != "text/event-stream" {
		t.Errorf("got %q as %s", got, response.Header.Get("Content-Type"))
	}
}

func TestShutdownCutsOffAClientThatDoesNotRead(t *testing.T) {
	ended := make(chan struct{})
	url, stop := serve(t, func(w http.ResponseWriter, _ *http.Request) {
		defer close(ended)
		to, chunk := NewResponder(w), make([]byte, 1<<20)
		for to.Flush() == nil {
			to.Queue(chunk)
		}
	})
	do(t, http.MethodPost, url+string(Chat), nil)
	stop()
	select {
	case <-ended:
	default:
		t.Error("Serve returned while a handler ran")
	}
}

func TestPortInUse(t *testing.T) {
	first, _, err := Listen("127.0.0.1", 0)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = first.Close() }()
	_, _, err = Listen("127.0.0.1", first.Addr().(*net.TCPAddr).Port)
	if err == nil || !strings.Contains(err.Error(), first.Addr().String()) || !strings.Contains(err.Error(), "choose another port") {
		t.Errorf("got %v", err)
	}
}
