package hub

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/url"
	"syscall"
	"time"
)

// silence is the cause of a request that we gave up on.
type silence struct {
	waited   time.Duration
	variable string
}

func (s silence) Error() string { return fmt.Sprintf("no answer in %s; see %s", s.waited, s.variable) }

// networkError is a failure to get an answer, or all of one.
type networkError struct {
	host, file string
	cause      error
}

func (e *networkError) Error() string {
	return fmt.Sprintf("cannot get %s from %s (%v): check the network, HTTPS_PROXY and HF_ENDPOINT and try again, or name a folder", e.file, e.host, e.cause)
}

func (c *client) unreachable(ctx context.Context, name string, err error) error {
	if s, ok := errors.AsType[silence](context.Cause(ctx)); ok {
		err = s
	} else if ctx.Err() != nil {
		return ctx.Err()
	} else if e, ok := errors.AsType[*url.Error](err); ok {
		err = e.Err // a redirect's URL is long, and signed
	}
	return &networkError{c.endpoint.Host, name, err}
}

// refusal is an error status from the hub.
type refusal struct {
	method  string
	status  int
	code    string // X-Error-Code, which mirrors leave out
	message string
}

func (r *refusal) Error() string { return r.message }

func (c *client) refused(response *http.Response, revision, name string) *refusal {
	r := &refusal{method: response.Request.Method, status: response.StatusCode, code: response.Header.Get("X-Error-Code")}
	host := c.endpoint.Host
	useToken := "set HF_TOKEN to a token that may read it"
	if c.token != "" {
		useToken = "check that your token (HF_TOKEN, or the one saved by `hf auth login`) is valid and may read it"
	}
	denied := r.status == http.StatusUnauthorized || r.status == http.StatusForbidden || r.status == http.StatusNotFound
	switch {
	case r.code == "GatedRepo":
		r.message = fmt.Sprintf("it is gated: accept its terms at %s://%s/%s, and %s", c.endpoint.Scheme, host, c.model, useToken)
	case r.code == "RevisionNotFound":
		r.message = fmt.Sprintf("%s has no revision %q of it: give one of its branches, tags or commits", host, revision)
	case r.code == "EntryNotFound" && name == configFile:
		r.message = fmt.Sprintf("it has no %s: pick a copy of the model in the transformers format, with safetensors weights, or name a GGUF file's type after a colon", name)
	case r.status == http.StatusNotFound && name != configFile:
		r.message = fmt.Sprintf("%s lacks its file %s: try again later, or pick another revision", host, name)
	case denied && name == configFile:
		r.message = fmt.Sprintf("it is not a folder, and %s does not offer it at revision %s (HTTP %d): check the spelling or, if it is private, %s", host, revision, r.status, useToken)
	case denied:
		r.message = fmt.Sprintf("%s refuses %s (HTTP %d): %s", host, name, r.status, useToken)
	case r.status == http.StatusTooManyRequests:
		r.message = fmt.Sprintf("%s is limiting requests (HTTP 429): try again in a few minutes; limits are higher with HF_TOKEN", host)
	default:
		r.message = fmt.Sprintf("%s answers HTTP %d for %s: try again later", host, r.status, name)
	}
	return r
}

// isTransient reports whether asking again may help.
func isTransient(err error) bool {
	if r, ok := errors.AsType[*refusal](err); ok {
		return r.status >= 500 || r.status == http.StatusTooManyRequests || r.status == http.StatusRequestTimeout
	}
	_, ok := errors.AsType[*networkError](err)
	return ok
}

// explainDiskError adds the remedy to a failure of the cache's disk.
func explainDiskError(err error, cacheDir string) error {
	switch {
	case errors.Is(err, syscall.ENOSPC), errors.Is(err, syscall.EDQUOT):
		return fmt.Errorf("%w; free some space, or set HF_HUB_CACHE to a folder on a larger disk", err)
	case errors.Is(err, fs.ErrPermission), errors.Is(err, syscall.EROFS), errors.Is(err, syscall.ENOTDIR):
		return fmt.Errorf("%w; make %s a writable folder, or set HF_HUB_CACHE to one", err, cacheDir)
	default:
		return err
	}
}
