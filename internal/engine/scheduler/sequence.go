package scheduler

import (
	"slices"

	"baton/internal/device"
	"baton/internal/engine/speculate"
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
	unborn    stage = iota // a fork whose prompt is not read yet
	waiting                // for blocks, or for a place in the batch
	receiving              // its blocks are reserved, and another worker's KV is filling them
	running
	done
)

// Sequence is the tokens of one choice of a request. Its KV is only a cache:
// whatever is missing after a hand-over or a preemption is computed again.
//
// The caller sets the exported fields before Add, and only reads them afterwards.
type Sequence struct {
	Tokens    []int32 // the prompt, and then what has been generated
	MinLength int     // of Tokens, before which no end token is sampled
	MaxLength int
	EndTokens []int32
	Sampling  device.Sampling
	Priority  float64 // higher goes first, if the queue has priorities

	// Forks are the request's other choices. They draw their first tokens from this
	// sequence's prompt, and then share its blocks.
	Forks []*Sequence
	// Scores has room for the log-probabilities of the prompt's tokens after the
	// first, if they are wanted. It is full by the time of the first token.
	Scores []device.Token
	Remote bool // the prompt's KV and the first tokens will come from another worker
	KeepKV bool // it ends at its first token, and its blocks pass to the caller

	ID           int32 // names it in plans, as the Owner of its segments
	Home         int   // the pool that Table belongs to, while it has blocks
	Table        kvcache.Table
	Computed     int // leading tokens whose KV is in Table
	CachedTokens int // prompt tokens that were found in this worker's cache
	// Guess offers drafts. The caller may renew it while a plan or a transfer has the sequence.
	Guess speculate.Guess

	stage     stage
	planned   int  // rows after Computed that are in plans
	unready   bool // it is receiving, but a copy still uses its blocks, so the caller has not been told
	lent      bool // a transfer reads its blocks, so they stay until Release
	cancelled bool
	replaying bool // it has had blocks before, so what it finds in the cache may be its own
	decoding  bool // it had one row to compute when the latest plan was begun
	midPrompt bool // the last plan stopped inside its prompt
}

// Paused says that the sequence has had to give up its blocks, and waits for new ones.
func (s *Sequence) Paused() bool { return s.stage == waiting && s.replaying }

// pending is the number of rows to compute before the next token.
func (s *Sequence) pending() int { return len(s.Tokens) - s.Computed }

// inUse says that a plan or a transfer is writing its blocks, so they cannot be freed yet.
func (s *Sequence) inUse() bool { return s.stage == receiving || s.planned > 0 }

// reusable is the tokens that may come from the cache. Sampling and scoring need
// computed rows, so theirs are left out, unless another worker does both.
func (s *Sequence) reusable() []int32 {
	switch {
	case s.Remote:
		return s.Tokens
	case len(s.Scores) < cap(s.Scores):
		return s.Tokens[:len(s.Scores)]
	}
	return s.Tokens[:len(s.Tokens)-1]
}

// mostKV is the most tokens that ever have KV. The last token is never fed back.
func (s *Sequence) mostKV() int { return s.MaxLength - 1 }

// skipTo records that the cache has supplied the KV up to position.
func (s *Sequence) skipTo(position int) {
	if !s.replaying {
		s.CachedTokens += position - s.Computed
	}
	s.Computed = position
}

// sampling says how to pick the token that follows past, which is its own
// tokens or, for a fork, the prompt.
func (s *Sequence) sampling(past []int32) device.Sampling {
	how := s.Sampling
	how.Past = past
	if len(past) < s.MinLength {
		how.Banned = s.EndTokens
	}
	return how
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
