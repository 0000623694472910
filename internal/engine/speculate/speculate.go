// Package speculate guesses the tokens that a model will sample next, and decides how
// many guesses are worth a row. It leaves checking them to the ordinary step, which keeps
// a guess only if it samples that very token. So no drafter can change an answer.
package speculate

import (
	"baton/internal/device"
	"baton/internal/model"
)

// MaxDraft is the longest draft.
const MaxDraft = 32

// Drafter guesses tokens. It lives on rank 0, which is in the last pipeline stage,
// and only the step loop calls it, so it may use the model's device.
type Drafter interface {
	// BlockBytes is the memory that it needs for each block of a target's cache with this layout.
	BlockBytes(target device.CacheLayout) int64
	// Open is called once, with rank 0's cache. Under attention DP each home has that many blocks.
	Open(target device.Cache, blocks int) error
	// Cost is the time of drafting one token for every sequence, as a share of the target's step.
	// A drafter that costs nothing is always asked, and judged by drafts that were given no rows too.
	Cost() float64
	// Draft follows every step, prefill included; an abandoned one has only its Copies. The step's blocks
	// are not yet published, freed or handed over. It allocates nothing once it is warm.
	Draft(step *Step)
}

// Step is a batch that the target has just run.
type Step struct {
	Batch     *model.Batch
	Sequences []Sequence // one for each of Batch.Segments
	Ended     []int32    // the Owners that will never be seen again
}

// Sequence is the outcome of one segment.
type Sequence struct {
	// Tokens is all that is certain, with what this step has sampled. It is not to be kept or changed.
	Tokens []int32
	// Kept is how many of the segment's rows stand; the rest held rejected guesses. The row
	// at position p has Tokens[p], and Tokens[p+1] exists for each row that stands.
	Kept int
	// Room is the position before which the segment's blocks may be written.
	Room int
	Salt string // sequences may learn from each other only under the same

	// Want is the most tokens to draft. It is 0 amid a prompt, at the end, and where drafts do not pay.
	Want int
	// Draft comes empty, with room for Want tokens. The drafter appends those that it expects after Tokens.
	Draft []int32
	// Matched is how many of the last tokens the draft's source has too, if it was looked up.
	Matched int
}
