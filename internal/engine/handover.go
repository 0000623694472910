package engine

import (
	"maps"

	"baton/internal/device"
	"baton/internal/transfer"
)

// handOver is the engine's state for both ends of a hand-over, besides its holds.
type handOver struct {
	identity transfer.Identity
	endpoint *transfer.Endpoint // of this rank

	// Guarded by Engine.mu.
	received transfer.Moved
	failed   map[transfer.Reason]int64
}

// openHandOver needs the engine's cache and context. The endpoint and the backend are closed with the engine.
func (e *Engine) openHandOver(whole device.CacheLayout, own transfer.Shard) {
	settings := e.options.Transfer
	settings.Timeout = e.options.TransferTimeout
	e.handOver = handOver{
		identity: transfer.Identity{Fingerprint: e.options.Fingerprint, Layout: whole},
		endpoint: transfer.NewEndpoint(settings, e.model.Device, e.cache, own),
		received: transfer.Moved{},
		failed:   map[transfer.Reason]int64{},
	}
	e.goroutines.Go(func() {
		<-e.ctx.Done()
		e.endpoint.Close()
		if err := settings.Backend.Close(); err != nil {
			e.options.Log.Warn("cannot close the KV transport", "error", err)
		}
	})
}

// PairDigest is short, and equal for engines that can hand over to each other.
func (e *Engine) PairDigest() string { return e.identity.Digest(e.options.Transfer.Backend) }

// TransferStats only grow.
type TransferStats struct {
	Received transfer.Moved            // KV of hand-overs that succeeded
	Failed   map[transfer.Reason]int64 // hand-overs to this engine
	Refused  map[transfer.Reason]int64 // receivers that it turned away
}

// Transfers counts hand-overs by transport and by the reason of their failure.
func (e *Engine) Transfers() TransferStats {
	e.mu.Lock()
	defer e.mu.Unlock()
	return TransferStats{Received: maps.Clone(e.received), Failed: maps.Clone(e.failed), Refused: e.endpoint.Refused()}
}
