package router

import (
	"errors"
	"net/http"

	"baton/internal/api"
	"baton/internal/router/dialect"
	"baton/internal/router/failover"
)

// callError is a call to a worker that failed: what the client is told, and what a retry depends on.
type callError struct {
	told         *api.Error
	leg          *leg           // nil unless the call was a leg of a flow
	cause        failover.Cause // empty unless the worker has made it plain
	workerStatus int            // 0 unless the worker answered with an error
	unsent       bool           // the request cannot have reached the worker
	reset        bool           // the connection was made, and broke
}

func (e *callError) Error() string { return e.told.Message }
func (e *callError) Unwrap() error { return e.told }

func (w *worker) errorf(status int, format string, args ...any) *callError {
	return &callError{told: api.Errorf(status, "%v "+format, append([]any{w}, args...)...)}
}

func (e *callError) because(cause failover.Cause) *callError {
	e.cause = cause
	return e
}

func (w *worker) stalled() *callError {
	return w.errorf(http.StatusGatewayTimeout, "made no progress within stall_timeout_sec").because(failover.Died)
}

// outlived is the failure of a context leg whose KV no generation worker can take any more.
func (l *leg) outlived() *callError {
	failure := l.worker.errorf(http.StatusServiceUnavailable, "has lost the last generation worker with its fingerprint")
	failure.leg = l
	return failure.because(failover.Left)
}

// causeOf reads a worker's error, which came as a status or as an event.
func causeOf(e *api.Error) failover.Cause {
	switch {
	case e.Code == api.CodeStalled:
		return failover.Died
	case e.Code == api.CodeDraining, e.Status == http.StatusServiceUnavailable:
		return failover.Left
	case e.Status == http.StatusTooManyRequests:
		return failover.Busy
	case e.Status == http.StatusUnauthorized:
		return failover.Denied
	}
	return failover.Erred
}

// failed blames w for cause.
func (w *worker) failed(cause error) *callError {
	return w.errorf(http.StatusBadGateway, "failed: %v", cause)
}

// answered passes on a worker's error as it is if the client is at fault. A 401, 408
// or 429 is about the router's own call, and would mislead the client.
func (w *worker) answered(e *api.Error) *callError {
	failure := w.errorf(http.StatusBadGateway, "answered %d: %s", e.Status, e.Message).because(causeOf(e))
	failure.workerStatus = e.Status
	switch e.Status {
	case http.StatusTooManyRequests, http.StatusServiceUnavailable:
		failure.told.Status = http.StatusServiceUnavailable
	case http.StatusUnauthorized, http.StatusRequestTimeout:
	default:
		if e.Status/100 == 4 {
			failure.told = e
		}
	}
	return failure
}

// told passes on an error that came after a status of 200. It may name the status that it deserves.
func (w *worker) told(e *api.Error) *callError {
	if e.Status != 0 {
		return w.answered(e)
	}
	return w.failed(errors.New(e.Message)).because(causeOf(e))
}

// checkChunk returns nil if an event's data is neither an error nor garbled.
func (w *worker) checkChunk(data []byte) *callError {
	if e := dialect.ErrorIn(data); e != nil {
		return w.told(e)
	}
	if !dialect.MayBeChunk(data) {
		return w.failed(errors.New("its stream has an event that is not a JSON object"))
	}
	return nil
}

// wasUnsent reports whether a call failed before its worker can have had it.
func wasUnsent(err error) bool {
	failure, ok := errors.AsType[*callError](err)
	return ok && failure.unsent
}

// isRefusal reports whether a worker turned the request down as the client's mistake.
func isRefusal(err error) bool {
	e, ok := errors.AsType[*api.Error](err)
	return ok && e.Status/100 == 4
}

// refusedByWorker is isRefusal for an error that may have come after a reply began.
func refusedByWorker(err error) bool {
	failure, ok := errors.AsType[*callError](err)
	return ok && failure.workerStatus != 0 && isRefusal(err)
}
