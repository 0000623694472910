package placement

import (
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"baton/internal/router/kvevents"
	"baton/internal/router/policy"
)

// faultLogPause keeps a publisher that is broken for good from filling the log.
const faultLogPause = time.Minute

// feed applies one rank's KV events to its cache. It is a kvevents.Handler.
type feed struct {
	cache    *cache
	ledger   *kvevents.Ledger
	adapters *adapters
	counters counters
	log      *slog.Logger
	// unfed is the cache's naming while its publisher cannot be reached.
	unfed naming

	// reached says that events can come, and whole that none has been missed since the cache was empty.
	reached, whole atomic.Bool
	failing        bool
	logged         time.Time
}

// Reached implements kvevents.Handler.
func (f *feed) Reached(err error) {
	switch {
	case err != nil && !f.failing:
		f.log.Warn("cannot subscribe to a worker's KV events, so routing goes by what was sent there: "+
			`its --kv-events-config must have an endpoint such as "tcp://*:5557", which the router can reach`, "cause", err)
	case err == nil && !f.reached.Load():
		f.log.Info("following a worker's KV events")
	}
	f.failing = err != nil
	f.reached.Store(err == nil)
	n := f.unfed
	if err == nil {
		n = f.naming()
	}
	if n != f.cache.naming() {
		f.cache.rename(n)
		f.cache.reset(nil)
	}
	f.cache.keepLatest(err == nil && !f.whole.Load())
}

func (f *feed) naming() naming { return byRunningHash.of(f.ledger.Stride()) }

// Reset implements kvevents.Handler.
func (f *feed) Reset(whole bool) {
	f.ledger.Clear()
	f.cache.reset(nil)
	f.setWhole(whole)
}

func (f *feed) setWhole(whole bool) {
	f.whole.Store(whole)
	f.cache.keepLatest(!whole)
}

// Take implements kvevents.Handler.
func (f *feed) Take(events []kvevents.Event) {
	for i := range events {
		e := &events[i]
		f.adapters.add(e.Adapter)
		change := f.ledger.Apply(e)
		if change.Cleared {
			f.cache.rename(f.naming())
			f.cache.reset(nil)
		}
		if e.Kind == kvevents.Cleared {
			f.setWhole(true)
		}
		f.cache.edit(func(index *policy.Index) {
			index.Store(change.Stored)
			index.Remove(change.Removed)
		})
	}
}

// Note implements kvevents.Handler.
func (f *feed) Note(fault kvevents.Fault, cause error) {
	f.counters.countFault(fault)
	if cause != nil && time.Since(f.logged) >= faultLogPause {
		f.logged = time.Now()
		f.log.Warn("the picture of a worker's cache starts afresh", "cause", cause)
	}
}

// maxAdapters is far more than a fleet serves.
const maxAdapters = 1 << 16

// adapters are the LoRA adapters that events have named. A request asks for one as its model.
type adapters struct {
	names sync.Map
	count atomic.Int32
}

func (a *adapters) add(name string) {
	if name != "" && a.count.Load() < maxAdapters {
		if _, known := a.names.LoadOrStore(name, nil); !known {
			a.count.Add(1)
		}
	}
}

// named returns model if that is an adapter, and else "".
func (a *adapters) named(model string) string {
	if _, known := a.names.Load(model); known {
		return model
	}
	return ""
}
