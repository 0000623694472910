package engine

import (
	"context"
	"net"
	"runtime"
	"sync"

	"baton/internal/model"
	"baton/internal/ranks"
	"baton/internal/transfer"
)

// Follow is the engine of a rank other than 0. It runs rank 0's plans, and moves
// its shard of the KV through listener, which other workers reach at address. It
// returns the cause of the World's end.
func Follow(m *model.Model, options Options, listener net.Listener, address string) error {
	world := options.World
	options.Speculation.Drafter = nil
	team, cache, err := newCache(m, options)
	if err != nil {
		return world.Fail(err)
	}
	settings := options.Transfer
	settings.Timeout = options.TransferTimeout
	endpoint := transfer.NewEndpoint(settings, m.Device, cache, kvShard(m.Shard))
	m.OnStored = endpoint.Stored
	endpoint.OnRefusal = func(reason transfer.Reason) { world.Note([]byte(reason)) }
	world.Handle(answerFor(endpoint))

	var running sync.WaitGroup
	running.Go(func() { endpoint.Serve(listener, nil) })
	if team.meet(transfer.Member{Address: address, Shard: kvShard(m.Shard)}) == nil {
		running.Go(func() {
			runtime.LockOSThread() // as in Engine.loop
			proceed := proceedIn(world)
			for batch := world.NextBatch(); batch != nil; batch = world.NextBatch() {
				m.Run(batch, cache, nil, proceed)
			}
		})
	}
	<-world.Context().Done()
	endpoint.Close()
	running.Wait()
	return context.Cause(world.Context())
}

func proceedIn(world *ranks.World) func() bool {
	progressed := world.ReportProgress()
	return func() bool {
		progressed()
		return world.Context().Err() == nil
	}
}
