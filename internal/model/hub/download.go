package hub

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"time"
)

// download appends the rest of a remote file to a local one.
type download struct {
	client *client
	file   remoteFile
	out    *os.File
	have   int64
	meter  meter
}

// run retries for as long as attempts get further than any before them.
func (d *download) run(ctx context.Context) error {
	furthest, failures := d.have, 0
	for d.file.size == unknownSize || d.have < d.file.size {
		err := d.attempt(ctx)
		if !isTransient(err) {
			return err
		}
		if d.have > furthest {
			furthest, failures = d.have, 0
		}
		if failures++; failures == downloadAttempts {
			return err
		}
		if err := d.client.backOff(ctx, failures); err != nil {
			return err
		}
	}
	return nil
}

// attempt starts from the hub each time, as its links to storage expire.
func (d *download) attempt(ctx context.Context) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	timeout := d.client.stallTimeout
	watchdog := time.AfterFunc(timeout, func() { cancel(silence{timeout, "HF_HUB_DOWNLOAD_TIMEOUT"}) })
	defer watchdog.Stop()

	body, err := d.open(ctx)
	if err != nil {
		return err
	}
	defer func() { _ = body.Close() }() // only read
	buffer := make([]byte, 256<<10)
	for {
		watchdog.Reset(timeout)
		n, readErr := body.Read(buffer)
		watchdog.Stop() // a slow disk is not the hub's silence
		if err := d.append(buffer[:n]); err != nil {
			return err
		}
		switch {
		case errors.Is(readErr, io.EOF) && d.have >= d.file.size:
			return nil
		case errors.Is(readErr, io.EOF):
			return d.client.unreachable(ctx, d.file.name, io.ErrUnexpectedEOF)
		case readErr != nil:
			return d.client.unreachable(ctx, d.file.name, readErr)
		}
	}
}

// open returns the bytes after those we have, or starts over if it cannot resume.
func (d *download) open(ctx context.Context) (io.ReadCloser, error) {
	response, err := d.client.request(ctx, http.MethodGet, d.file.commit, d.file.name, d.have)
	if r, ok := errors.AsType[*refusal](err); ok && r.status == http.StatusRequestedRangeNotSatisfiable {
		return nil, errMismatch // we hold more than there is
	}
	if err != nil {
		return nil, err
	}
	switch {
	case response.StatusCode != http.StatusPartialContent:
		d.have, err = 0, d.out.Truncate(0)
	case !strings.HasPrefix(response.Header.Get("Content-Range"), fmt.Sprintf("bytes %d-", d.have)):
		err = errMismatch
	}
	if err != nil {
		return nil, errors.Join(err, response.Body.Close())
	}
	return response.Body, nil
}

func (d *download) append(p []byte) error {
	if d.file.size != unknownSize && d.have+int64(len(p)) > d.file.size {
		return errMismatch
	}
	n, err := d.out.Write(p)
	d.have += int64(n)
	d.meter.show(d.have)
	return err
}
