package e2e

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"reflect"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"baton/internal/testmodel"
)

func loadOn(role string, worker server) string {
	return fmt.Sprintf(`baton_router_worker_requests{role=%q,worker=%q}`, role, worker.address())
}

func (c cluster) expectNoLoad(router server) {
	c.t.Helper()
	router.await(loadOn("context", c.context), zero)
	router.await(loadOn("generation", c.generation), zero)
}

// H2: 100 requests earn a 400. None is repeated or held against a worker, and a valid one then succeeds.
func TestH2_ClientMistakesDoNotCountAgainstWorkers(t *testing.T) {
	for name, style := range styles {
		t.Run(name, func(t *testing.T) {
			c := layout{context: "max_seq_len: 200", generation: "max_seq_len: 300", router: routerYAML{top: style + "max_retries: 3"}}.start(t)
			for range 25 {
				c.router.expectRefusal(request{"prompt": "x", "temperature": -1}, "temperature")
				c.router.expectRefusal(randomPrompt(1, 250).with(request{"max_tokens": 2}), "limit is 199") // only the context worker minds
			}
			c.expectReference(randomPrompt(2, 50).with(request{"max_tokens": 5}))
			for series, want := range map[string]float64{
				"http_exceptions_total": 100, "internal_errors_total": 0, "ctx_retry_requests_total": 0, "gen_retry_requests_total": 0,
			} {
				if got := c.router.metric(series); got != want {
					t.Errorf("%s is %g, want %g", series, got, want)
				}
			}
			c.expectClean()
		})
	}
}

// J1: 1,000 successes, cancellations, timeouts and retries, with health checks throughout and a
// worker of each role restarted. The load counts end at 0, and then equal what is in flight.
func TestJ1_LoadCountsDoNotDrift(t *testing.T) {
	model := testmodel.Dir(t, "llama")
	steady := layout{}.start(t)
	shaky := cluster{t: t, context: startWorker(t, model, ""), generation: startWorker(t, model, ""), router: steady.router}
	contexts := []string{steady.context.address(), shaky.context.address()}
	generations := []string{steady.generation.address(), shaky.generation.address()}
	balanced := routerYAML{context: "router: {type: load_balancing}", generation: "router: {type: load_balancing}"}
	patient := startRouter(t, contexts, generations, balanced)
	early := startRouter(t, contexts, generations, balanced, routerYAML{top: generationFirst})
	hasty := startServer(t, "0", append(patient.args, "-r", "0.005"))

	var begun atomic.Int32
	// A router soon learns that a worker is down, so only a call that is under way is sure to be repeated.
	shaky.context.process.Signal(syscall.SIGSTOP)
	var stuck sync.WaitGroup
	patient.await(loadOn("context", shaky.context), func(load float64) bool {
		stuck.Go(func() { _, _ = patient.ask(randomPrompt(1, 10).with(request{"max_tokens": 1})) })
		return load > 0
	})
	traffic := sendMixedTraffic(steady.reference, []server{patient, early}, hasty, &begun)
	shaky.context.process.Kill()
	stuck.Wait()
	patient.await("ctx_retry_requests_total", positive)
	shaky.context.restart()
	shaky.generation.process.Kill()
	for until := begun.Load() + 50; begun.Load() < until; {
		time.Sleep(time.Millisecond)
	}
	shaky.generation.restart()
	for begun.Load() < 1000 {
		patient.get("/health")
		steady.generation.get("/health")
		time.Sleep(5 * time.Millisecond)
	}
	traffic()
	if hasty.metric("internal_errors_total") == 0 {
		t.Error("nothing timed out")
	}
	for _, c := range []cluster{steady, shaky} {
		for _, router := range []server{patient, early, hasty} {
			c.expectNoLoad(router)
		}
		c.expectClean()
	}

	before := shaky.generation.metric(generatedTokens)
	shaky.generation.await(generatedTokens, func(tokens float64) bool { // until the router has seen that it is back
		patient.mustAsk(randomPrompt(1, 10).with(request{"max_tokens": 2}))
		return tokens > before
	})

	// Frozen workers keep their requests in flight. The restarted one gets its half, and no more.
	var clients sync.WaitGroup
	defer clients.Wait()
	for _, c := range []cluster{steady, shaky} {
		c.generation.process.Signal(syscall.SIGSTOP)
		defer c.generation.process.Signal(syscall.SIGCONT)
	}
	for i := range 8 {
		r := randomPrompt(i, 20).with(request{"max_tokens": 3})
		want := steady.reference.mustAsk(r).outcome
		clients.Go(func() { patient.expect(r, want) })
	}
	for _, c := range []cluster{steady, shaky} {
		patient.await(loadOn("generation", c.generation), func(load float64) bool { return load == 4 })
		patient.await(loadOn("context", c.context), zero)
	}
}

// sendMixedTraffic goes on until stop is called. Any request may fail, but none may get a wrong answer.
func sendMixedTraffic(reference server, routers []server, hasty server, begun *atomic.Int32) (stop func()) {
	t := reference.t
	r := randomPrompt(1, 40).with(request{"max_tokens": 4})
	long, want := r.with(request{"max_tokens": 2000}), reference.mustAsk(r).outcome
	sending, cancel := context.WithCancel(t.Context())
	var clients sync.WaitGroup
	for range 4 {
		clients.Go(func() {
			for sending.Err() == nil {
				i := int(begun.Add(1))
				switch router := routers[i%len(routers)]; i % 7 {
				case 0:
					router.abandon(long.streamed())
				case 1:
					briefly, cancel := context.WithTimeout(sending, time.Duration(i%30)*100*time.Microsecond)
					_, _ = router.read(briefly, long) // it is meant to fail
					cancel()
				case 2:
					_, _ = hasty.read(sending, long) // so is this
				default:
					got, err := router.ask(r.forms()[i/2%2])
					if refused, ok := errors.AsType[*refusal](err); ok && refused.status < http.StatusInternalServerError || err == nil && !reflect.DeepEqual(got.outcome, want) {
						t.Errorf("got %+v, %v", got, err)
					}
				}
			}
		})
	}
	stop = func() { cancel(); clients.Wait() }
	t.Cleanup(stop)
	return stop
}
