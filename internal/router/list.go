package router

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"

	"baton/internal/api"
	"baton/internal/router/dialect"
)

const (
	// fanOut is how many parts of one request are with the workers at a time.
	fanOut = 16
	// maxWithheldBytes ends a stream's wait for its first parts.
	maxWithheldBytes = 1 << 20
)

// promptList merges the flows of a request's parts into one reply.
type promptList struct {
	mu     sync.Mutex
	out    output
	merger *dialect.Merger
	bytes  int // of the answers or chunks so far
	// silent is those of the first parts that have yet to send a chunk. The stream
	// waits for them, so that the refusal of one is still an HTTP status.
	silent map[int]bool
}

// runList runs a flow for each part. The first to fail cancels the rest.
func runList(ctx context.Context, request *dialect.Request, out output, run func(ctx context.Context, part int, to sink) error) error {
	list := &promptList{out: out, merger: dialect.NewMerger(request), silent: map[int]bool{}}
	for part := range min(request.Parts(), fanOut) {
		list.silent[part] = true
	}
	flows, running := errgroup.WithContext(ctx)
	flows.SetLimit(fanOut)
	for part := range request.Parts() {
		flows.Go(func() error {
			if err := running.Err(); err != nil {
				return err
			}
			err := run(running, part, listPart{list, part})
			if prompt, isListed := request.PromptOf(part); isListed {
				return namePrompt(err, prompt)
			}
			return err
		})
	}
	if err := flows.Wait(); err != nil {
		return err
	}
	return list.finish(request.Streaming)
}

// namePrompt says which prompt of the list a worker has refused.
func namePrompt(err error, prompt int) error {
	refusal, ok := errors.AsType[*api.Error](err)
	if !ok || refusal.Param != "prompt" {
		return err
	}
	renamed := *refusal
	renamed.Param = fmt.Sprintf("prompt[%d]", prompt)
	renamed.Message = renamed.Param + ": " + strings.TrimPrefix(refusal.Message, refusal.Param+": ")
	return &renamed
}

func (l *promptList) finish(streaming api.Streaming) error {
	if !streaming.Enabled {
		body, err := l.merger.Answer()
		if err != nil {
			return err
		}
		return l.out.answer(body)
	}
	chunk, err := l.merger.UsageChunk()
	if err != nil {
		return err
	}
	if chunk != nil {
		l.out.queue(api.Event{Data: chunk})
	}
	return l.out.event(doneEvent)
}

// listPart is the sink of one part.
type listPart struct {
	*promptList
	part int
}

func (p listPart) answer(body []byte) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.bytes += len(body); p.bytes > maxAnswerBytes {
		return api.Errorf(http.StatusBadGateway, "the answers to these prompts are over %d MiB: stream the request, or split it", maxAnswerBytes>>20)
	}
	return p.merger.AddAnswer(p.part, body)
}

func (p listPart) event(event api.Event) error {
	if len(event.Data) == 0 || isDone(event) {
		return nil
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	chunk, err := p.merger.Chunk(p.part, event.Data)
	if err != nil {
		return api.Errorf(http.StatusBadGateway, "the worker for part %d of the request failed: %v", p.part, err)
	}
	if chunk == nil {
		return nil
	}
	p.out.queue(api.Event{Data: chunk})
	delete(p.silent, p.part)
	if p.bytes += len(chunk); len(p.silent) > 0 && p.bytes < maxWithheldBytes {
		return nil
	}
	return p.out.flush()
}
