//go:build integration

package e2e

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"reflect"
	"regexp"
	"sync"
	"syscall"
	"testing"
	"time"

	"baton/internal/api"
	"baton/internal/testetcd"
	"baton/internal/testmodel"
	"baton/internal/testproc"
)

// chaos is two routers, and workers that they find through a real etcd.
type chaos struct {
	t       *testing.T
	etcd    *testetcd.Server
	routers []server
	workers []server
	roles   []string
	load    *traffic
}

func startChaos(t *testing.T) *chaos {
	c := &chaos{t: t, etcd: testetcd.Start(t)}
	c.roles = []string{api.RoleContext, api.RoleContext, api.RoleGeneration, api.RoleGeneration, api.RoleGeneration}
	shared := fmt.Sprintf("disagg_cluster: {cluster_uri: %q, heartbeat_interval_sec: 0.5, inactive_timeout_sec: 2}\nstall_timeout_sec: 3\n", c.etcd.URI())
	for _, role := range c.roles {
		c.workers = append(c.workers, startWorker(t, testmodel.Dir(t, "llama"), shared+"drain_timeout_sec: 0.05\nkv_cache_config: {max_tokens: 8192}\n"+
			"cache_transceiver_config: {kv_transfer_timeout_ms: 10000}", "--server_role", role, "--threads", "1"))
	}
	for _, more := range []string{"generation_servers: {router: {type: least_work}}", generationFirst} {
		file := testproc.WriteFile(t, "disagg.yaml", "hostname: 127.0.0.1\n"+shared+more)
		c.routers = append(c.routers, startServer(t, "0", []string{"disaggregated", "-c", file}))
	}
	c.awaitWorkers()
	return c
}

func (c *chaos) awaitWorkers() {
	for _, router := range c.routers {
		for i, worker := range c.workers {
			router.awaitRole(worker, c.roles[i])
		}
	}
}

// replace starts a successor at another address.
func (c *chaos) replace(i int) { c.workers[i] = startServer(c.t, "0", c.workers[i].args) }

func (c *chaos) kill(i int) {
	c.workers[i].process.Kill()
	c.load.await(10)
	c.replace(i)
}

func (c *chaos) drain(i int) {
	c.workers[i].terminate()
	c.replace(i)
}

// freeze lasts until the routers have taken every request off the worker.
func (c *chaos) freeze(i int) {
	frozen := c.workers[i]
	frozen.process.Signal(syscall.SIGSTOP)
	defer frozen.process.Signal(syscall.SIGCONT)
	time.Sleep(100 * time.Millisecond) // for requests to run into it
	for _, router := range c.routers {
		testproc.Until(c.t, "no request is on the frozen worker", func() bool {
			_, page := router.fetch(api.MetricsPath)
			return !regexp.MustCompile(regexp.QuoteMeta(loadOn(c.roles[i], frozen)) + ` [1-9]`).MatchString(page)
		})
	}
}

// withoutEtcd also kills a worker, which returns to its address.
func (c *chaos) withoutEtcd(i int) {
	c.etcd.Stop()
	c.load.await(30)
	c.workers[i].process.Kill()
	c.workers[i] = startServer(c.t, c.workers[i].port(), c.workers[i].args)
	c.load.await(30)
	c.etcd.Start()
}

var lastingStream = randomPrompt(99, 30).with(request{"max_tokens": 400, "frequency_penalty": 0.5}).streamed()

// amidStreams strikes when some long streams have just begun, since most of the traffic is over too soon to be hit.
func (c *chaos) amidStreams(want outcome, strike func()) {
	var begun, clients sync.WaitGroup
	defer clients.Wait()
	for i := range 4 {
		begun.Add(1)
		clients.Go(func() {
			response, err := c.routers[i%2].post(c.t.Context(), lastingStream)
			if begun.Done(); err != nil {
				c.t.Error(err)
				return
			}
			defer func() { _ = response.Body.Close() }()
			if got, err := parseAnswer(lastingStream, api.ReadSome(response.Body)); err != nil || !reflect.DeepEqual(got.outcome, want) {
				c.t.Errorf("a long stream differs from the reference: %v", err)
			}
		})
	}
	begun.Wait()
	strike()
}

// footprint is what a leak would add to.
func (s server) footprint() [2]float64 {
	return [2]float64{s.metric("go_goroutines"), s.metric("process_open_fds")}
}

func TestIntegrationChaosFailsNoRequestAndLeaksNothing(t *testing.T) {
	c := startChaos(t)
	reference := startWorker(t, testmodel.Dir(t, "llama"), "", "--threads", "1")
	// Connections to peers are kept, so the baseline is taken after some traffic.
	c.load = startTraffic(reference, 12, 40, c.routers...)
	c.load.await(100)
	c.load.stop()
	settle()
	var routerBaseline, workerBaseline [2]float64
	for kind := range routerBaseline {
		for _, router := range c.routers {
			routerBaseline[kind] = max(routerBaseline[kind], router.footprint()[kind])
		}
		for _, worker := range c.workers {
			workerBaseline[kind] = max(workerBaseline[kind], worker.footprint()[kind])
		}
	}

	c.load = startTraffic(reference, 12, 40, c.routers...)
	want := reference.mustAsk(lastingStream).outcome
	random := rand.New(rand.NewPCG(6, 0))
	for _, fault := range []func(int){c.kill, c.drain, c.freeze, c.withoutEtcd, c.kill} {
		for _, i := range []int{random.IntN(2), 2 + random.IntN(3)} { // one of each role
			c.load.await(50)
			c.amidStreams(want, func() { fault(i) })
			c.awaitWorkers()
		}
	}
	for c.load.answered.Load() < 2000 {
		c.load.await(100)
		[]func(int){c.kill, c.drain}[random.IntN(2)](random.IntN(len(c.workers)))
		c.awaitWorkers()
	}
	c.load.stop()

	var died, resumed float64
	for _, router := range c.routers {
		died, resumed = died+router.metric(deaths), resumed+router.metric(resumes)
		router.await("baton_router_worker_requests", zero)
		router.await("baton_router_admitted_requests", zero)
		router.await("baton_router_worker_up", func(n float64) bool { return n == 5 })
		router.awaitFootprint(routerBaseline)
	}
	if t.Logf("%d requests, %g calls lost to a death, %g streams resumed", c.load.answered.Load(), died, resumed); died == 0 || resumed == 0 {
		t.Error("the faults hit nothing")
	}
	for i := range c.workers {
		expectIdle(&c.workers[i])
		c.workers[i].awaitFootprint(workerBaseline)
	}
}

// settle outlasts the routers' idle connections.
func settle() {
	poster.CloseIdleConnections()
	http.DefaultClient.CloseIdleConnections()
	time.Sleep(1500 * time.Millisecond)
}

// awaitFootprint allows for the probes and polls that are under way at any moment. A worker
// keeps unused transfer connections for a minute, so it may take that long.
func (s server) awaitFootprint(baseline [2]float64) {
	s.t.Helper()
	const slack = 8
	poster.CloseIdleConnections()
	testproc.Until(s.t, fmt.Sprintf("%s is back at %v goroutines and descriptors", s.url, baseline), func() bool {
		now := s.footprint()
		return now[0] <= baseline[0]+slack && now[1] <= baseline[1]+slack
	})
	s.t.Logf("%s has %v goroutines and descriptors, against %v before", s.url, s.footprint(), baseline)
}
