package worker

import (
	"context"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"baton/internal/access"
	"baton/internal/api"
	"baton/internal/config"
	"baton/internal/discovery"
)

func TestAWorkerIsListedUnderItsRoleUntilItDrains(t *testing.T) {
	router, guard, registry := config.DefaultDisagg(), new(access.Guard), api.NewRegistry()
	router.Cluster = &config.Cluster{HeartbeatIntervalSec: 300, InactiveTimeoutSec: 600} // so that nothing passes by expiry
	source, err := discovery.NewSource(router, discovery.Options{Guard: guard, Metrics: registry, Log: silent})
	if err != nil {
		t.Fatal(err)
	}
	mux := api.NewGuardedMux(guard, registry)
	source.Mount(mux)
	store := httptest.NewServer(mux)
	defer store.Close()
	var following sync.WaitGroup
	defer following.Wait()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var listed atomic.Pointer[[]discovery.Member]
	listed.Store(new([]discovery.Member))
	following.Go(func() { source.Run(ctx, func(members []discovery.Member) { listed.Store(&members) }) })

	w := startWith(t, func(cfg *config.Worker) {
		cfg.ServerRole, cfg.Cluster, cfg.DrainTimeoutSec = config.RoleContext, new(*router.Cluster), 600
		cfg.Cluster.URI = store.URL
	})
	awaitListing := func(roles ...discovery.Role) {
		t.Helper()
		w.awaitStatus("listed so", func(api.Status) bool {
			return slices.EqualFunc(*listed.Load(), roles, func(m discovery.Member, role discovery.Role) bool {
				return m.Role == role && "http://"+m.Address() == w.url
			})
		})
	}
	awaitListing(discovery.Context)
	expect(t, "change", w.call(http.MethodPut, api.RolePath, `{"role":"generation"}`, "").StatusCode, http.StatusOK)
	awaitListing(discovery.Generation)

	ticket, _ := stateOf(t, w.whole(counting(3).with(contextOnly)).Raw).Ticket.MarshalText() // its hold keeps the worker up
	awaitExit := w.signal()
	awaitListing()
	expect(t, "release", w.call(http.MethodDelete, api.HoldsPath+string(ticket), "", "").StatusCode, http.StatusNoContent)
	awaitExit()
}
