package engine

import (
	"fmt"
	"slices"

	"baton/internal/engine/scheduler"
	"baton/internal/idle"
	"baton/internal/kvcache"
)

// Replay is what one choice has generated elsewhere.
type Replay struct {
	IDs      []int32
	Finished bool
}

// maxUnread is how many tokens a reader may fall behind before its request is paused.
const maxUnread = 4096

func (e *Engine) checkReplays(r *Request, output int) error {
	refuse := func(format string, args ...any) error {
		return &RequestError{Field: "resume", Message: fmt.Sprintf(format, args...)}
	}
	if len(r.Resume) != max(r.Choices, 1) {
		return refuse("has %d choices, but the request has %d", len(r.Resume), max(r.Choices, 1))
	}
	for i, replay := range r.Resume {
		switch {
		case slices.ContainsFunc(replay.IDs, func(id int32) bool { return !e.inVocabulary(id) }):
			return refuse("choice %d has an id outside 0 to %d", i, e.model.Config.Vocabulary-1)
		case !replay.Finished && len(replay.IDs) >= output:
			return refuse("choice %d has %d tokens and is to go on, but its limit here is %d: give all workers one max_seq_len", i, len(replay.IDs), output)
		}
	}
	return nil
}

// replayInto makes each choice a sequence of its own. They share the prompt through the cache.
func replayInto(choices []*scheduler.Sequence, r *Request) {
	scores := choices[0].Scores
	for i, seq := range choices {
		seq.Tokens, seq.Forks, seq.Scores = slices.Concat(r.Prompt, r.Resume[i].IDs), nil, nil
		if len(r.Resume[i].IDs) == 0 { // only a choice that has yet to begin echoes the scores
			seq.Scores, scores = scores, nil
		}
	}
}

// addUnended schedules each choice that goes on by itself. The caller holds engine.mu.
func (s *Stream) addUnended() {
	for i, seq := range s.choices {
		if !s.ended[i] {
			s.engine.streams[seq] = s
			s.engine.scheduler.Add(seq)
		}
	}
}

// pause takes the blocks and the batch from a request whose reader lags, so that it
// holds bounded memory and costs the others nothing.
func (s *Stream) pause() {
	e := s.engine
	e.change(func() {
		if len(s.unread) < maxUnread || s.closed || s.finished || s.paused {
			return
		}
		s.paused = true
		e.counters.SlowReaders++
		s.withdraw()
	})
}

// unpause goes on from each choice's tokens. The caller holds engine.mu.
func (s *Stream) unpause() {
	s.paused = false
	for i, old := range s.choices {
		s.choices[i] = &scheduler.Sequence{
			Tokens: slices.Clone(old.Tokens), MinLength: old.MinLength, MaxLength: old.MaxLength, EndTokens: old.EndTokens,
			Sampling: old.Sampling, Priority: old.Priority, Scores: old.Scores,
			Table: kvcache.Table{Salt: old.Table.Salt, Private: old.Table.Private, Taken: old.Table.Taken},
		}
	}
	s.addUnended()
	s.engine.dispatch()
	idle.Wake(s.engine.wake)
}
