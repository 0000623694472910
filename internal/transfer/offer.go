package transfer

import (
	"slices"
	"sync"

	"baton/internal/device"
	"baton/internal/idle"
)

// offer is an Offer on one rank. Endpoint.mu guards it.
type offer struct {
	owner  int32
	tokens int
	// blocks may be read without the lock up to what is stored: only later ones ever change,
	// and those that a window has passed, which are not sent.
	blocks []int32
	stored []int // positions, for each of the rank's layers
	feeds  []*feed
	// withdrawn is set before Withdraw waits for readers.
	withdrawn bool
	readers   sync.WaitGroup
}

// Offer implements [Ranks].
func (e *Endpoint) Offer(made Offer) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	o := e.offers[made.Pass]
	if o == nil {
		o = &offer{owner: made.Owner, tokens: made.Tokens, blocks: slices.Clone(made.Blocks), stored: make([]int, e.shard.Layers.Len())}
		e.offers[made.Pass] = o
	}
	o.advance(made.Blocks, len(o.stored), e.settled(o, made.Stored))
	o.wake()
	return nil
}

// Withdraw implements [Ranks].
func (e *Endpoint) Withdraw(pass Ticket) {
	e.mu.Lock()
	o := e.offers[pass]
	if o == nil {
		e.mu.Unlock()
		return
	}
	delete(e.offers, pass)
	o.withdrawn = true
	o.wake()
	e.mu.Unlock()
	o.readers.Wait()
}

// Stored says that a step has stored its segments' KV in the rank's layers up to this one,
// which can then be sent while the step goes on. It allocates nothing and waits for no transfer.
func (e *Endpoint) Stored(segments []device.Segment, layer int) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, o := range e.offers {
		for _, s := range segments {
			if s.Position < o.tokens && s.Owner == o.owner {
				o.advance(s.Blocks, len(o.stored), e.settled(o, s.Position))
				o.advance(s.Blocks, layer+1, e.settled(o, s.Position+s.Rows))
				o.wake()
			}
		}
	}
}

// settled leaves out a block that is partly filled, since the engine may yet swap it for a cached one.
func (e *Endpoint) settled(o *offer, positions int) int {
	if positions >= o.tokens {
		return o.tokens
	}
	return positions - positions%e.cache.Layout.TokensPerBlock
}

// advance notes that the first layers have that many positions, in these blocks.
func (o *offer) advance(blocks []int32, layers, positions int) {
	for i, block := range blocks[:min(len(blocks), len(o.blocks))] {
		if o.blocks[i] != block {
			o.blocks[i] = block
		}
	}
	for layer, had := range o.stored[:layers] {
		o.stored[layer] = max(had, positions)
	}
}

func (o *offer) wake() {
	for _, f := range o.feeds {
		if f.due() {
			idle.Wake(f.woken)
		}
	}
}
