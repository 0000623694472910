package hub

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"baton/internal/idle"
)

const (
	connectTimeout   = 20 * time.Second // long timeouts are meant for slow mirrors, not dead networks
	maxRedirects     = 10
	lookUpAttempts   = 3
	downloadAttempts = 6 // in a row without gaining a byte
)

// client asks for one model's files by name. It needs only the resolve URLs,
// since mirrors may serve nothing else.
type client struct {
	environment
	model string
	http  *http.Client
}

func newClient(env environment, model string) *client {
	c := &client{environment: env, model: model}
	// This transport speaks HTTP/1.1 only, so a retry never reuses a stalled connection.
	transport := &http.Transport{
		Proxy:               http.ProxyFromEnvironment,
		DialContext:         (&net.Dialer{Timeout: connectTimeout}).DialContext,
		TLSHandshakeTimeout: connectTimeout,
	}
	c.http = &http.Client{Transport: transport, CheckRedirect: c.checkRedirect}
	return c
}

func (c *client) checkRedirect(next *http.Request, via []*http.Request) error {
	// net/http alone would pass the token to subdomains and other ports.
	if next.URL.Scheme != c.endpoint.Scheme || next.URL.Host != c.endpoint.Host {
		next.Header.Del("Authorization")
	}
	// The hub describes a large file in the redirect to its storage.
	described := next.Response.Header.Get("X-Linked-Etag") != "" && next.Response.Header.Get("X-Linked-Size") != ""
	if next.Method == http.MethodHead && described {
		return http.ErrUseLastResponse
	}
	if len(via) >= maxRedirects {
		return errors.New("too many redirects")
	}
	return nil
}

func (c *client) newRequest(ctx context.Context, method, path string) (*http.Request, error) {
	request, err := http.NewRequestWithContext(ctx, method, c.endpoint.String()+path, nil)
	if err != nil {
		return nil, err
	}
	request.Header.Set("User-Agent", "baton")
	request.Header.Set("Accept-Encoding", "identity") // sizes and ranges count stored bytes
	if c.token != "" {
		request.Header.Set("Authorization", "Bearer "+c.token)
	}
	return request, nil
}

// request asks for a file from an offset on. Any status of 400 or more is a *refusal.
func (c *client) request(ctx context.Context, method, revision, name string, offset int64) (*http.Response, error) {
	path := (&url.URL{Path: "/" + name}).EscapedPath()
	request, err := c.newRequest(ctx, method, fmt.Sprintf("/%s/resolve/%s%s", c.model, url.PathEscape(revision), path))
	if err != nil {
		return nil, err
	}
	if offset > 0 {
		request.Header.Set("Range", fmt.Sprintf("bytes=%d-", offset))
	}
	response, err := c.http.Do(request)
	if err != nil {
		return nil, c.unreachable(ctx, name, err)
	}
	if response.StatusCode >= http.StatusBadRequest {
		_ = response.Body.Close() // the headers say all that we use
		return nil, c.refused(response, revision, name)
	}
	return response, nil
}

// remoteFile is what the hub says of a file. Its commit and etag are safe in paths.
type remoteFile struct {
	name, commit, etag string
	size               int64 // or unknownSize
}

const unknownSize = -1

// lookUp describes a file. In a hurry it asks once, and waits only briefly.
func (c *client) lookUp(ctx context.Context, revision, name string, hurry bool) (remoteFile, error) {
	if hurry {
		return c.lookUpOnce(ctx, revision, name, min(c.lookUpTimeout, cachedPatience))
	}
	for failures := 1; ; failures++ {
		file, err := c.lookUpOnce(ctx, revision, name, c.lookUpTimeout)
		if !isTransient(err) || failures == lookUpAttempts {
			return file, err
		}
		if err := c.backOff(ctx, failures); err != nil {
			return remoteFile{}, err
		}
	}
}

func (c *client) lookUpOnce(ctx context.Context, revision, name string, timeout time.Duration) (remoteFile, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, silence{timeout, "HF_HUB_ETAG_TIMEOUT"})
	defer cancel()
	response, err := c.request(ctx, http.MethodHead, revision, name, 0)
	if err != nil {
		return remoteFile{}, err
	}
	_ = response.Body.Close() // there is no body
	file, err := describe(response, revision, name)
	if err != nil {
		return remoteFile{}, fmt.Errorf("%s does not answer for %s as a hub does: %w; check HF_ENDPOINT and any proxy", c.endpoint.Host, name, err)
	}
	return file, nil
}

func describe(response *http.Response, revision, name string) (remoteFile, error) {
	etag := cmp.Or(earliestHeader(response, "X-Linked-Etag"), response.Header.Get("ETag"))
	file := remoteFile{
		name:   name,
		commit: earliestHeader(response, "X-Repo-Commit"),
		etag:   strings.Trim(strings.TrimPrefix(etag, "W/"), `"`),
		size:   response.ContentLength,
	}
	if linked := earliestHeader(response, "X-Linked-Size"); linked != "" {
		size, err := strconv.ParseUint(linked, 10, 62)
		if err != nil {
			return remoteFile{}, fmt.Errorf("X-Linked-Size %q is not a size", linked)
		}
		file.size = int64(size)
	}
	switch {
	case !commitPattern.MatchString(file.commit):
		return remoteFile{}, fmt.Errorf("X-Repo-Commit %q is not a commit hash", file.commit)
	case commitPattern.MatchString(revision) && file.commit != revision:
		return remoteFile{}, fmt.Errorf("it gave commit %s for %s", file.commit, revision)
	case !etagPattern.MatchString(file.etag):
		return remoteFile{}, fmt.Errorf("ETag %q is not a SHA-1 or SHA-256 to check the file against", file.etag)
	}
	return file, nil
}

// earliestHeader prefers the hub's word to that of the servers it redirects to.
func earliestHeader(response *http.Response, key string) (value string) {
	for ; response != nil; response = response.Request.Response {
		value = cmp.Or(response.Header.Get(key), value)
	}
	return value
}

func (c *client) backOff(ctx context.Context, failures int) error {
	idle.For(ctx, c.retryDelay<<(failures-1))
	return ctx.Err()
}
