package transfer

import (
	"context"

	"golang.org/x/sync/errgroup"
)

// Range is the numbers from From up to, but without, To.
type Range struct {
	From int `json:"from"`
	To   int `json:"to"`
}

// Len is how many numbers the range has.
func (r Range) Len() int { return max(r.To-r.From, 0) }

func (r Range) intersect(other Range) Range {
	return Range{max(r.From, other.From), min(r.To, other.To)}
}

// covers is false if either range runs backwards.
func (r Range) covers(other Range) bool {
	return r.From <= other.From && other.From <= other.To && other.To <= r.To
}

// Shard is the part of a model's KV that one rank keeps, in the whole model's numbering.
// With more ranks than KV heads, several ranks have equal shards.
type Shard struct {
	Layers Range `json:"layers"`
	Heads  Range `json:"heads"`
}

// Member is a rank as the other worker's ranks see it.
type Member struct {
	// Address is where its endpoint listens: "host:port", ":port" on the leader's
	// host, or "" for the leader itself.
	Address string `json:"address,omitzero"`
	Shard   Shard  `json:"shard"`
}

// Offer lets whoever knows Pass read a prompt's KV.
type Offer struct {
	Pass   Ticket
	Owner  int32   // of the segments that store the rest
	Tokens int     // of the prompt
	Blocks []int32 // for all of them
	Stored int     // leading positions that every layer has by now
}

// Pull asks a rank to fill its shard of the last positions of a prompt. A layer
// with a window gets only those of them that the next token sees.
type Pull struct {
	Pass      Ticket
	Senders   []Member // with whole addresses
	Positions Range
	Blocks    []int32 // from position 0
	// Replica spreads equal shards over equal senders. [Group] sets it.
	Replica int
	// Zeros writes zeros and asks no sender, for benchmarks of decoding alone.
	Zeros bool
}

// Moved is bytes of KV, by the name of the transport that carried them.
type Moved map[string]int64

// Total is the bytes of all transports.
func (m Moved) Total() (total int64) {
	for _, bytes := range m {
		total += bytes
	}
	return total
}

// Main is the transport that carried the most, or else the one that backend is sure to have.
func (m Moved) Main(backend Backend) string {
	main := backend.surest()
	for _, transport := range backend.transports() {
		if m[transport] > m[main] {
			main = transport
		}
	}
	return main
}

// Add counts more bytes.
func (m Moved) Add(more Moved) {
	for transport, bytes := range more {
		m[transport] += bytes
	}
}

// Ranks is the ranks that keep one sequence's KV, as their leader drives them: an
// [Endpoint], a stub for one in another process, or a [Group] of those. Arguments and
// results are flat data. Calls may block, come from many goroutines at once, and
// never come from the step loop. An error that is an [*Error] should stay one.
type Ranks interface {
	Members() []Member
	// Offer returns when the ranks serve the offer. A second one with the same pass says that more is stored.
	Offer(Offer) error
	// Withdraw ends an offer, if there is one, and returns when nothing reads its blocks.
	Withdraw(pass Ticket)
	// Pull is cancelled through ctx. However it ends, it returns only when nothing writes the blocks.
	Pull(ctx context.Context, pull Pull) (Moved, error)
}

// Group drives several ranks as one.
type Group []Ranks

// Members implements [Ranks].
func (g Group) Members() (members []Member) {
	for _, rank := range g {
		members = append(members, rank.Members()...)
	}
	return members
}

// Offer implements [Ranks].
func (g Group) Offer(offer Offer) error {
	var all errgroup.Group
	for _, rank := range g {
		all.Go(func() error { return rank.Offer(offer) })
	}
	return all.Wait()
}

// Withdraw implements [Ranks].
func (g Group) Withdraw(pass Ticket) {
	for _, rank := range g {
		rank.Withdraw(pass)
	}
}

// Pull implements [Ranks]. One rank's failure cancels the rest.
func (g Group) Pull(ctx context.Context, pull Pull) (Moved, error) {
	all, ctx := errgroup.WithContext(ctx)
	each := make([]Moved, len(g))
	for i, rank := range g {
		own := pull
		own.Replica = i
		all.Go(func() (err error) {
			each[i], err = rank.Pull(ctx, own)
			return err
		})
	}
	err := all.Wait()
	moved := Moved{}
	for _, more := range each {
		moved.Add(more)
	}
	return moved, err
}
