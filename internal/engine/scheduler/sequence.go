package scheduler

import (
	"slices"

	"baton/internal/device"
	"baton/internal/kvcache"
)

// Finish is why a sequence ended.
type Finish int

// The ways in which a sequence ends by itself.
const (
	Unfinished Finish = iota
	EndToken
	Length
)

type stage int

const (
	waiting   stage = iota // for blocks, or for a place in the batch
	receiving              // its blocks are reserved, and another worker's KV is filling them
	running
	done
)

// Sequence is one request's tokens. Its KV is only a cache: whatever is missing
// after a hand-over or a preemption is computed again from the tokens.
//
// The caller sets the exported fields before Add, and only reads them afterwards.
type Sequence struct {
	Tokens    []int32 // the prompt, and then what has been generated
	MaxLength int     // of Tokens
	EndTokens []int32
	Sampling  device.Sampling
	Remote    bool // the prompt's KV and first token will come from another worker
	KeepKV    bool // on reaching MaxLength, the blocks pass to the caller

	Table        kvcache.Table
	Computed     int // leading tokens whose KV is in Table
	CachedTokens int // prompt tokens that were found in this worker's cache

	stage     stage
	inUse     bool // a plan or a transfer is writing its blocks, so they cannot be freed yet
	cancelled bool
	preempted bool
	midPrompt bool // the last plan stopped inside its prompt
}

// pending is the number of rows to compute before the next token.
func (s *Sequence) pending() int { return len(s.Tokens) - s.Computed }

// reusable is the tokens that may come from the cache. Sampling needs a
// computed row, so the last is left out unless another worker has sampled it.
func (s *Sequence) reusable() []int32 {
	if s.Remote {
		return s.Tokens
	}
	return s.Tokens[:len(s.Tokens)-1]
}

// mostKV is the most tokens that ever have KV. The last token is never fed back.
func (s *Sequence) mostKV() int { return s.MaxLength - 1 }

// skipTo records that the cache has supplied the KV up to position.
func (s *Sequence) skipTo(position int) {
	if !s.preempted {
		s.CachedTokens += position - s.Computed
	}
	s.Computed = position
}

func (s *Sequence) append(token int32) Finish {
	s.Tokens = append(s.Tokens, token)
	switch {
	case slices.Contains(s.EndTokens, token):
		return EndToken
	case len(s.Tokens) >= s.MaxLength:
		return Length
	}
	return Unfinished
}
