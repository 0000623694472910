package hub

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"time"

	"baton/internal/gguf"
)

// peekTimeout is ample for a header, which has the vocabulary and so may be some megabytes.
const peekTimeout = time.Minute

// checkGGUF lets the caller refuse a model by its headers. If they cannot be had,
// the download goes ahead: it retries, and the files are checked again as they load.
func (f fetcher) checkGGUF(ctx context.Context, s snapshot, name string) error {
	if f.CheckGGUF == nil || s.hasParts(name) {
		return nil
	}
	model := &gguf.Model{Tensors: map[string]gguf.Tensor{}}
	for _, part := range gguf.Parts(name) {
		header, err := f.client.peek(ctx, s.commit, part)
		if err != nil {
			slog.Debug("downloading without a look at the header", "model", f.model, "file", part, "cause", err)
			return nil
		}
		model.Files = append(model.Files, gguf.File{Path: part, Header: header})
		for _, tensor := range header.Tensors {
			model.Tensors[tensor.Name] = tensor
		}
	}
	model.Metadata = model.Files[0].Metadata
	return f.CheckGGUF(model)
}

// peek reads a GGUF file's header, and hangs up.
func (c *client) peek(ctx context.Context, commit, name string) (gguf.Header, error) {
	ctx, cancel := context.WithTimeout(ctx, peekTimeout)
	defer cancel()
	response, err := c.request(ctx, http.MethodGet, commit, name, 0)
	if err != nil {
		return gguf.Header{}, err
	}
	defer func() { _ = response.Body.Close() }() // only read
	if response.ContentLength < 0 {
		return gguf.Header{}, errors.New("its size is unknown")
	}
	return gguf.ReadHeader(&inOrder{stream: response.Body}, response.ContentLength)
}

// inOrder is a stream for a reader of files that never skips or turns back.
type inOrder struct {
	stream io.Reader
	at     int64
}

func (r *inOrder) ReadAt(p []byte, offset int64) (int, error) {
	if offset != r.at {
		return 0, errors.New("a stream can only be read in order")
	}
	n, err := io.ReadFull(r.stream, p)
	r.at += int64(n)
	return n, err
}
