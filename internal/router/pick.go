package router

import (
	"context"
	"errors"
	"net/http"
	"slices"

	"baton/internal/api"
	"baton/internal/router/failover"
	"baton/internal/router/placement"
)

// errNoPair says that there are no two workers to share a request, so one serves it whole.
var errNoPair = errors.New("no pair of workers")

// pickContext begins an attempt at the context leg, under a ticket of its own.
func (f *flow) pickContext(ctx context.Context) (*leg, error) {
	l, err := f.pick(ctx, placement.Context, func(fleet failover.Fleet) ([]failover.Worker, error) {
		offered, err := f.course.Contexts(fleet)
		if f.reserved != nil && len(offered) > 1 {
			offered = slices.DeleteFunc(slices.Clone(offered), func(w failover.Worker) bool { return w.Address == f.reserved.worker.address })
		}
		return offered, err
	})
	if err != nil {
		return nil, err
	}
	if takers, _ := f.course.Generations(f.router.view().Fleet, &l.seen); len(takers) == 1 && takers[0].Address == l.worker.address {
		l.call.End(false)
		return nil, errNoPair // a hand-over to itself would only double its blocks
	}
	f.generation = nil
	if err := f.begin(ctx, l); err != nil {
		return nil, err
	}
	f.entry.Ticket = api.NewEntry(f.request.Endpoint).Ticket
	if l.seen.Repeatable {
		f.holder = l.worker // from now on, since the answer may be lost on its way back
	}
	return l, nil
}

// pickGeneration chooses a worker to take partner's KV. Without a partner, it is to read the prompt itself.
func (f *flow) pickGeneration(ctx context.Context, partner *leg) (*leg, error) {
	offer := func(fleet failover.Fleet) ([]failover.Worker, error) {
		if partner == nil {
			return f.course.Generations(fleet, nil)
		}
		return f.course.Generations(fleet, &partner.seen)
	}
	if l := f.reserved; l != nil {
		if offered, _ := offer(f.router.view().Fleet); slices.Contains(offered, l.seen) {
			f.reserved = nil
			return l, nil
		}
		f.cancelReservation()
	}
	return f.pick(ctx, placement.Generation, offer)
}

func (f *flow) cancelReservation() {
	if f.reserved != nil {
		f.reserved.call.End(false)
		f.reserved = nil
	}
}

// pick has the role's policy choose among the workers on offer.
func (f *flow) pick(ctx context.Context, role placement.Role, offer func(failover.Fleet) ([]failover.Worker, error)) (*leg, error) {
	for {
		v := f.router.view()
		offered, err := offer(v.Fleet)
		if err != nil {
			v = f.router.checkedView(ctx)
			offered, err = offer(v.Fleet)
		}
		if err != nil {
			return nil, unavailable(err)
		}
		if len(offered) == 0 {
			return nil, errNoPair
		}
		addresses := addressesOf(offered)
		if call := f.router.placer.Pick(role, &f.placement, addresses...); call != nil {
			seen := offered[slices.Index(addresses, call.Address)]
			return &leg{worker: v.at[call.Address], seen: seen, role: role, calls: f.router.metrics.calls[role], call: call}, nil
		}
		<-v.outdated // they have all left the role this instant
	}
}

// codeNoWorker marks the error of a request for which no fit worker is left.
const codeNoWorker = "no_worker"

func isLack(err error) bool {
	e, ok := errors.AsType[*api.Error](err)
	return ok && e.Code == codeNoWorker
}

func unavailable(why error) *api.Error {
	return &api.Error{Status: http.StatusServiceUnavailable, Code: codeNoWorker, Message: why.Error()}
}
