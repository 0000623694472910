package router

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"time"

	"baton/internal/api"
	"baton/internal/router/dialect"
)

const (
	maxAnswerBytes = 256 << 20
	endTimeout     = 50 * time.Millisecond
)

var (
	errSilent  = errors.New("the worker was silent for too long")
	errStalled = errors.New("the worker has frozen")
	errSlow    = errors.New("the worker did not answer a quick question")
)

// response is a worker's answer. Only time spent waiting for its next bytes
// counts against the timeout, so neither a long stream nor a slow client does.
type response struct {
	worker *worker
	code   int
	header http.Header
	status api.Status    // zero unless the worker tells one
	body   io.ReadCloser // nil until the head has come
	length int64         // as announced, or -1
	ended  bool          // all of the body has been read

	ctx      context.Context
	cancel   context.CancelCauseFunc
	watchdog *time.Timer
	patience time.Duration
}

func (r *response) Read(p []byte) (int, error) {
	r.watchdog.Reset(r.patience)
	defer r.watchdog.Stop()
	n, err := r.body.Read(p)
	r.ended = errors.Is(err, io.EOF)
	return n, err
}

// awaitEnd reads on after a stream's last event. Engines end the response in a write of its own,
// and hanging up before that would cost every stream a new connection.
func (r *response) awaitEnd() {
	if !r.ended {
		r.watchdog.Reset(endTimeout)
		defer r.watchdog.Stop()
		_, _ = io.Copy(io.Discard, r.body) // on failure only the connection is lost
	}
}

func (r *response) readAll() ([]byte, error) {
	body, err := api.ReadAnnounced(r, r.length, maxAnswerBytes+1)
	if err != nil {
		return nil, r.explain(err)
	}
	if len(body) > maxAnswerBytes {
		return nil, r.worker.failed(fmt.Errorf("its answer is over %d MiB: stream the request", maxAnswerBytes>>20))
	}
	return body, nil
}

// answer reads a whole answer that is to be relayed.
func (r *response) answer() ([]byte, error) {
	body, err := r.readAll()
	if err != nil {
		return nil, err
	}
	if err = dialect.CheckAnswer(body); err != nil {
		return nil, r.worker.failed(err)
	}
	return body, nil
}

// explain words a failure of the connection for the client.
func (r *response) explain(err error) *callError {
	switch cause := context.Cause(r.ctx); {
	case errors.Is(cause, errSilent):
		return r.worker.errorf(http.StatusGatewayTimeout,
			"sent nothing for %v: raise --request_timeout, or stream a long answer, since an unstreamed one is silent until it is complete", r.patience)
	case errors.Is(cause, errStalled):
		return r.worker.stalled()
	case errors.Is(cause, errSlow):
		return r.worker.errorf(http.StatusGatewayTimeout, "did not answer within %v", getTimeout)
	}
	if isDialError(err) {
		failure := r.worker.errorf(http.StatusBadGateway, "is unreachable: %v", err)
		failure.unsent = true
		return failure
	}
	failure := r.worker.failed(fmt.Errorf("the connection broke: %w", err))
	failure.reset = true
	return failure
}

func isDialError(err error) bool {
	dial, ok := errors.AsType[*net.OpError](err)
	return ok && dial.Op == "dial"
}

// close hangs up on a worker that has not finished, which cancels its work.
func (r *response) close() {
	if r.body != nil {
		_ = r.body.Close() // it was only read
	}
	r.cancel(nil)
	r.worker.untrack(r)
}
