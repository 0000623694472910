package placement

import (
	"context"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"baton/internal/api"
)

const (
	callTimeout = 30 * time.Second
	// maxAnswerBytes leaves room for TensorRT-LLM's events, which spend 60 bytes on each token.
	maxAnswerBytes = 1 << 30
)

// peer is a worker that can be asked about itself.
type peer struct {
	address   string
	roundTrip func(*http.Request) (*http.Response, error)
}

// statusError is an answer other than 200.
type statusError int

func (e statusError) Error() string { return fmt.Sprintf("status %d", int(e)) }

// call decodes the answer to a request without a body, and reports who made it.
func (w peer) call(ctx context.Context, method, target string, answer any) (isBaton bool, err error) {
	return w.fetch(ctx, method, target, func(body io.Reader) error { return json.UnmarshalRead(body, answer) })
}

// ask is call, for a GET to a worker that is known not to be Baton's.
func (w peer) ask(ctx context.Context, target string, answer any) error {
	_, err := w.call(ctx, http.MethodGet, target, answer)
	return err
}

// isAbsent reports whether a call failed because the worker has no such route.
func isAbsent(err error) bool {
	return errors.Is(err, statusError(http.StatusNotFound)) || errors.Is(err, statusError(http.StatusMethodNotAllowed))
}

// fetch is call, for an answer of any form.
func (w peer) fetch(ctx context.Context, method, target string, read func(io.Reader) error) (isBaton bool, err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("%s %s: %w", method, target, err)
		}
	}()
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, method, "http://"+w.address+target, nil)
	if err != nil {
		return false, err
	}
	response, err := w.roundTrip(request)
	if err != nil {
		return false, err
	}
	defer func() { _ = response.Body.Close() }()
	isBaton = response.Header.Get(api.WorkerHeader) != ""
	if response.StatusCode != http.StatusOK {
		return isBaton, statusError(response.StatusCode)
	}
	return isBaton, read(io.LimitReader(response.Body, maxAnswerBytes))
}

// cacheInfo is the part of /server_info that concerns routing. Older workers leave it out.
type cacheInfo struct {
	HashAlgorithm  string `json:"kv_cache_hash_algo"`
	TokensPerBlock int    `json:"tokens_per_block"`
}

func (w peer) describe(ctx context.Context) (info cacheInfo, isBaton bool, err error) {
	isBaton, err = w.call(ctx, http.MethodGet, api.ServerInfoPath, &info)
	if errors.Is(err, statusError(http.StatusNotFound)) {
		err = nil // the oldest have no such route
	}
	return info, isBaton, err
}
