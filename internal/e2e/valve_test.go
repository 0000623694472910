package e2e

import (
	"context"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httptrace"
	"net/http/httputil"
	"net/textproto"
	"net/url"
	"sync/atomic"
	"testing"
	"time"

	"baton/internal/api"
	"baton/internal/testproc"
)

// valves stand between a router and its workers, and hold an answer back part of the way. A
// tiny model would otherwise have written all of it before a test could do anything.
type valves struct {
	t       testing.TB
	armed   atomic.Pointer[holdUp]
	interim atomic.Int32 // the statuses 102 that have passed
}

func countingInterim(ctx context.Context, count *atomic.Int32) context.Context {
	return httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{Got1xxResponse: func(status int, _ textproto.MIMEHeader) error {
		if status == http.StatusProcessing {
			count.Add(1)
		}
		return nil
	}})
}

// holdUp is for the next answer, through whichever valve it comes.
type holdUp struct {
	events  int // that pass first; an unstreamed answer counts as one
	reached chan *server
	goOn    chan bool // false breaks the connection
}

// before returns the address at which a router reaches worker through a valve.
func (v *valves) before(worker *server) string {
	target, transport := &url.URL{Scheme: "http", Host: worker.address()}, &http.Transport{DisableKeepAlives: true}
	listening := httptest.NewServer(testproc.Duplex(&httputil.ReverseProxy{
		Transport: transport, FlushInterval: -1, ErrorLog: log.New(io.Discard, "", 0),
		Rewrite: func(r *httputil.ProxyRequest) {
			r.SetURL(target)
			r.Out = r.Out.WithContext(countingInterim(r.Out.Context(), &v.interim))
		},
		ErrorHandler: func(http.ResponseWriter, *http.Request, error) { panic(http.ErrAbortHandler) },
		ModifyResponse: func(response *http.Response) error {
			if path := api.Endpoint(response.Request.URL.Path); response.StatusCode == http.StatusOK && (path == api.Completions || path == api.Chat) {
				if h := v.armed.Swap(nil); h != nil {
					response.Body = &heldBody{response.Body, response.Request.Context(), *h, worker, 0}
				}
			}
			return nil
		},
	}))
	v.t.Cleanup(listening.Close)
	return listening.Listener.Addr().String()
}

// holdAfter runs ask, and calls meanwhile with the worker whose answer is being held up. That says whether it may go on.
func (v *valves) holdAfter(events int, ask func(), meanwhile func(*server) (goOn bool)) {
	v.t.Helper()
	h, asked := &holdUp{events, make(chan *server, 1), make(chan bool, 1)}, make(chan struct{})
	v.armed.Store(h)
	go func() { defer close(asked); ask() }()
	select {
	case worker := <-h.reached:
		h.goOn <- meanwhile(worker)
	case <-asked:
		v.t.Errorf("the answer did not have more than %d events", events)
	case <-time.After(patience):
		v.t.Error("no answer began")
	}
	<-asked
}

type heldBody struct {
	io.ReadCloser
	ctx context.Context
	holdUp
	worker *server
	last   byte
}

func (b *heldBody) Read(p []byte) (int, error) {
	if b.events == 0 {
		b.events--
		b.reached <- b.worker
		select {
		case goOn := <-b.goOn:
			if !goOn {
				return 0, io.ErrUnexpectedEOF
			}
		case <-b.ctx.Done():
		}
	}
	if b.events < 0 {
		return b.ReadCloser.Read(p)
	}
	for i := range p {
		if n, err := io.ReadFull(b.ReadCloser, p[i:i+1]); err != nil {
			return i + n, err
		}
		ended := b.last == '\n' && p[i] == '\n'
		if b.last = p[i]; ended {
			b.events--
			return i + 1, nil
		}
	}
	return len(p), nil
}
