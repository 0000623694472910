package transfer

import "time"

// Hold is a prompt's KV, whole or in the making. Its blocks are not reused before End is called.
type Hold struct {
	Prompt []int32
	Ranks  Ranks
	Owner  int32 // as in Offer
	Blocks []int32
	Stored int // leading positions that they have by now
	// Finished yields once, when the prompt has been read.
	Finished <-chan Finished
	// Annex, if set, is asked after that, with the blocks that it yielded.
	Annex func(blocks []int32, wanted Range) Annex
	// End is called when nothing reads the blocks any more. Its error is nil if the receiver acknowledged.
	End func(Delivery, error)
}

// Finished is the outcome of a hold's prefill.
type Finished struct {
	Result Result
	Blocks []int32
}

// Delivery is when a receiver asked for the KV, and what it says it got.
type Delivery struct {
	Asked time.Time
	Moved Moved
}

// Holds is where a sender finds the holds that receivers ask for.
type Holds interface {
	// Claim takes the hold, if its prompt has blocks; interrupt then ends the hand-over. If not,
	// changed fires when it is worth asking again, and is nil if the hold will never exist.
	Claim(ticket Ticket, interrupt func()) (hold *Hold, changed <-chan struct{})
	// Coming says that a request which will make the hold is under way.
	Coming(Ticket) bool
	// Leave says that a receiver has stopped waiting, without the hold.
	Leave(Ticket)
}
