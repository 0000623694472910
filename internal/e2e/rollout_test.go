package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"syscall"
	"testing"

	"baton/internal/api"
	"baton/internal/testmodel"
	"baton/internal/testproc"
)

// terminate sends SIGTERM, and wants a clean exit.
func (s server) terminate() {
	s.t.Helper()
	s.process.Signal(syscall.SIGTERM)
	s.expectCleanExit()
}

func (s server) expectCleanExit() {
	s.t.Helper()
	if code := s.process.Wait(); code != 0 {
		s.t.Errorf("after SIGTERM the exit status is %d", code)
	}
}

func (s server) setRole(role string) {
	s.t.Helper()
	s.call(http.MethodPut, api.RolePath, fmt.Sprintf(`{"role":%q}`, role))
}

// awaitRole waits until a router has worker ready in one role, and not in the other.
func (s server) awaitRole(worker server, role string) {
	s.t.Helper()
	testproc.Until(s.t, worker.url+" is a "+role+" worker", func() bool {
		states := s.get("/baton/workers").Get(fmt.Sprintf(`workers.#(address==%q)#`, worker.address())).Array()
		return len(states) == 1 && states[0].Get("role").Str == role && states[0].Get("up").Bool()
	})
}

// C5: under load, each worker in turn gets SIGTERM, exits 0 and starts again; then each
// changes its role. No client sees an error, on either of two routers.
func TestC5_ARollingRestartAndRoleChangesFailNoRequest(t *testing.T) {
	model := testmodel.Dir(t, "llama")
	// The last has no time to finish its streams, and so must hand them on.
	workers := []server{startWorker(t, model, ""), startWorker(t, model, ""), startWorker(t, model, ""), startWorker(t, model, "drain_timeout_sec: 0.01")}
	contexts, generations := []string{workers[0].address(), workers[1].address()}, []string{workers[2].address(), workers[3].address()}
	leastWork := routerYAML{context: "router: {type: least_work}", generation: "router: {type: least_work}"}
	routers := []server{startRouter(t, contexts, generations, leastWork), startRouter(t, contexts, generations, routerYAML{top: generationFirst})}
	load := startTraffic(startWorker(t, model, ""), 4, 60, routers...)
	roles := []string{api.RoleContext, api.RoleContext, api.RoleGeneration, api.RoleGeneration}
	for i := range workers {
		load.await(8)
		workers[i].terminate()
		workers[i] = startServer(t, workers[i].port(), workers[i].args)
		for _, router := range routers {
			router.awaitRole(workers[i], roles[i])
		}
	}
	for _, i := range []int{0, 2, 1, 3} {
		workers[i].setRole(roles[3-i])
	}
	for i, worker := range workers {
		for _, router := range routers {
			router.awaitRole(worker, roles[3-i])
		}
	}
	load.await(20)
	load.stop()
	for i := range workers {
		expectIdle(&workers[i])
	}
	if workers[0].metric(receivedBytes)+workers[1].metric(receivedBytes) == 0 {
		t.Error("the former context workers were handed nothing")
	}
}

// I3: router, store, workers and transfer are on [::1]. Workers come and go, and the router's
// readiness, lists and series follow them.
func TestI3_WorkersComeAndGoOnIPv6(t *testing.T) {
	const file = "hostname: '::1'\ndisagg_cluster: {minimal_instances: {generation_servers: 2}}\ngeneration_servers: {router: {type: least_work}}\n"
	process := testproc.Start(t, "disaggregated", "-c", testproc.WriteFile(t, "disagg.yaml", file), "--port", "0")
	router := server{t: t, process: process, url: process.WaitLog(`listening=(\S+)`)[1]}
	join := func(role string) server {
		return startWorker(t, testmodel.Dir(t, "llama"), "cache_transceiver_config: {backend: TCP}", "--host", "::1", "--server_role", role, "--disagg_cluster_uri", router.url)
	}
	context, first := join(api.RoleContext), join(api.RoleGeneration)
	router.awaitRole(first, api.RoleGeneration)
	router.expectStatus(longAnswer, http.StatusServiceUnavailable, "waiting for its workers")
	second := join(api.RoleGeneration)
	router.awaitStatus("/health", http.StatusOK)
	const want = `[true,["::1"],[1,1],{"context_servers":1,"generation_servers":2}]`
	if got := router.get("/cluster_info").Get("[is_ready,current_workers.context_servers.#.host,current_workers.generation_servers.#.role,minimal_instances]").Raw; got != want {
		t.Errorf("/cluster_info has %s, want %s", got, want)
	}

	first.terminate()
	testproc.Until(t, "the worker that left has no series", func() bool {
		_, page := router.fetch(api.MetricsPath)
		return !strings.Contains(page, first.address())
	})
	if listed := router.get("/cluster_info").Get("[is_ready,server_lists.generation]").Raw; listed != fmt.Sprintf(`[false,[%q]]`, second.address()) {
		t.Errorf("below minimal_instances, /cluster_info has %s", listed)
	}
	router.mustAsk(longAnswer) // it is unready, but serves whoever comes all the same
	expectHandedOver(second)
	expectIdle(&context, &second)
}
