package router

import (
	"context"
	"slices"

	"baton/internal/api"
)

// pickContext begins an attempt at the context leg, under a ticket of its own.
func (f *flow) pickContext(ctx context.Context) (*leg, error) {
	if len(f.router.context.workers) == 0 {
		return nil, errNoPair
	}
	// The generation worker is known already if it was reserved, or is the only one.
	var partner *worker
	if f.reserved != nil {
		partner = f.reserved.worker
	}
	l := f.pick(f.router.context, partner)
	if generation := f.router.generation.workers; len(generation) == 1 {
		partner = generation[0]
	}
	if partner != nil && partner.address == l.worker.address {
		l.call.End(false)
		return nil, errNoPair // a hand-over to itself would only double its blocks
	}
	if err := f.begin(ctx, l); err != nil {
		return nil, err
	}
	f.entry.Ticket = api.NewEntry(f.request.Endpoint).Ticket
	if l.worker.isBaton.Load() {
		f.holder = l.worker // from now on, since the answer may be lost on its way back
	}
	return l, nil
}

func (f *flow) pickGeneration(partner *worker) *leg {
	if l := f.reserved; l != nil {
		f.reserved = nil
		return l
	}
	return f.pick(f.router.generation, partner)
}

func (f *flow) cancelReservation() {
	if f.reserved != nil {
		f.reserved.call.End(false)
	}
}

// pick shuns the workers that have failed this flow, then those that are down, and then
// the address of partner, which is the other leg's worker or nil, for as long as another is left.
func (f *flow) pick(g *group, partner *worker) *leg {
	unwanted := [][]string{f.failedAddresses(), g.downAddresses()}
	if partner != nil {
		unwanted = append(unwanted, []string{partner.address})
	}
	var avoid []string
	for _, addresses := range unwanted {
		if more := slices.Concat(avoid, addresses); g.hasOtherThan(more) {
			avoid = more
		}
	}
	call := f.router.placer.Pick(g.role, &f.placement, avoid...)
	return &leg{worker: g.at(call.Address), call: call}
}

func (f *flow) failedAddresses() (addresses []string) {
	for _, failure := range f.failures {
		addresses = append(addresses, failure.worker.address)
	}
	return addresses
}
