package bench

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"baton/internal/api"
)

// A reply is a stream as it is being timed.
type reply struct {
	Sample
	due, lastChunk time.Time
	text           strings.Builder
	chunks         int
	finished       bool
	counted        bool
}

func (r *reply) read(response *http.Response) error {
	r.RequestID = response.Header.Get("X-Request-Id")
	if response.StatusCode != http.StatusOK {
		return refusal(response)
	}
	if err := r.follow(api.NewEventReader(response.Body)); err != nil {
		return err
	}
	r.TotalMs = milliseconds(time.Since(r.due))
	if r.chunks == 0 {
		return errors.New("the stream ended without a token")
	}
	if r.Uncounted = !r.counted; r.Uncounted {
		r.OutputTokens = r.chunks
	}
	// A connection is used again only if its body was read to the end. A server
	// that keeps the stream open after its last event is not waited for.
	giveUp := time.AfterFunc(100*time.Millisecond, func() { _ = response.Body.Close() })
	defer giveUp.Stop()
	_, _ = io.Copy(io.Discard, response.Body)
	return nil
}

// follow reads to the end marker. Some servers send none, and just close a finished stream.
func (r *reply) follow(events *api.EventReader) error {
	for {
		event, err := events.Next()
		now := time.Now()
		switch {
		case string(event.Data) == api.Done, errors.Is(err, io.EOF) && r.finished:
			return nil
		case errors.Is(err, io.EOF) && r.chunks == 0:
			return errors.New("the answer is not a stream of tokens")
		case err != nil:
			return fmt.Errorf("the stream broke off: %w", err)
		case len(event.Data) == 0:
			continue
		}
		chunk := gjson.ParseBytes(event.Data)
		if !gjson.ValidBytes(event.Data) || chunk.Get("error").Type != gjson.Null {
			return fmt.Errorf("the stream broke off: %s", errorMessage(string(event.Data)))
		}
		r.add(chunk, now)
	}
}

func (r *reply) add(chunk gjson.Result, now time.Time) {
	if usage := chunk.Get("usage"); usage.Get("completion_tokens").Type == gjson.Number {
		r.counted = true
		r.InputTokens = int(usage.Get("prompt_tokens").Int())
		r.CachedTokens = int(usage.Get("prompt_tokens_details.cached_tokens").Int())
		r.OutputTokens = int(usage.Get("completion_tokens").Int())
	}
	choice := chunk.Get("choices.0")
	finishes := choice.Get("finish_reason").Str != ""
	r.finished = r.finished || finishes
	r.text.WriteString(choice.Get("delta.content").Str)
	if !hasToken(choice, finishes) && (!finishes || r.chunks > 0) {
		return
	}
	if r.chunks++; r.chunks == 1 {
		r.TTFTMs = milliseconds(now.Sub(r.due))
	} else {
		r.GapsMs = append(r.GapsMs, milliseconds(now.Sub(r.lastChunk)))
	}
	r.lastChunk = now
}

// hasToken tells output from a chunk that only gives the role or the finish reason.
// Other empty text is a token too: a special one, or a part of a character.
func hasToken(choice gjson.Result, finishes bool) bool {
	mayBeEmpty := !finishes && choice.Get("delta.role").Str == ""
	for _, path := range []string{"text", "delta.content", "delta.reasoning_content", "delta.reasoning"} {
		if text := choice.Get(path); text.Type == gjson.String && (text.Str != "" || mayBeEmpty) {
			return true
		}
	}
	return choice.Get("token_ids.0").Exists() || choice.Get("delta.tool_calls.0").Exists()
}
