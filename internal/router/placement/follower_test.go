package placement

import (
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"baton/internal/api"
	"baton/internal/config"
	"baton/internal/router/policy"
)

const (
	resyncs   = "baton_router_kv_resyncs_total"
	misplaced = "baton_router_kv_misplaced_events_total"
)

// standIn answers as a TensorRT-LLM worker does, with the events that a test gives it.
type standIn struct {
	info    string        // empty for a worker without /server_info
	stalled chan struct{} // if set, a drain never ends

	mu     sync.Mutex
	events []string
}

func (s *standIn) ServeHTTP(to http.ResponseWriter, r *http.Request) {
	switch route := r.Method + " " + r.URL.Path; {
	case route == "GET "+api.ServerInfoPath && s.info != "":
		_, _ = io.WriteString(to, s.info)
	case route == "POST "+api.DrainEventsPath && s.stalled != nil:
		s.stalled <- struct{}{}
		<-r.Context().Done()
	case route == "POST "+api.DrainEventsPath:
		s.mu.Lock()
		defer s.mu.Unlock()
		_, _ = io.WriteString(to, "["+strings.Join(s.events, ",")+"]")
		s.events = nil
	default:
		http.NotFound(to, r)
	}
}

// emit returns once the router has drained the events.
func (s *standIn) emit(events ...string) {
	s.mu.Lock()
	s.events = events
	s.mu.Unlock()
	settle(2 * pollInterval)
}

func settle(d time.Duration) {
	time.Sleep(d) // on synctest's clock
	synctest.Wait()
}

// The stand-in's blocks are of 4 tokens, and prompt k is two of them and a token.
func promptOf(k int) []int32 { return run(100*k, 9) }

func hashesOf(k int) []uint64 { return policy.NewBlocks(promptOf(k), 4, "").Hashes }

func eventOf(id int, data string) string {
	return fmt.Sprintf(`{"event_id":%d,"window_size":4096,"data":%s}`, id, data)
}

func created() string { return eventOf(0, `{"type":"created","num_blocks_per_cache_level":[64,0]}`) }

func stored(id, k int) string {
	tokens := strings.Repeat(`,{"type":"unique_token","token_id":1,"token_extra_id":0}`, 4)[1:]
	var blocks []string
	for _, hash := range hashesOf(k) {
		blocks = append(blocks, fmt.Sprintf(`{"type":"stored_block","block_hash":%d,"tokens":[%s],"cache_level":0,"priority":35}`, hash, tokens))
	}
	return eventOf(id, `{"type":"stored","parent_hash":null,"blocks":[`+strings.Join(blocks, ",")+`]}`)
}

func removed(id, k int) string {
	return eventOf(id, fmt.Sprintf(`{"type":"removed","block_hashes":[%d,%d]}`, hashesOf(k)[1], hashesOf(k)[0]))
}

// expectPrompts checks which of the prompts 0 to 9 the router takes its only worker to have.
func (f fleet) expectPrompts(t *testing.T, want ...int) {
	t.Helper()
	var got []int
	for k := range 10 {
		call := f.Pick(Context, askIDs(promptOf(k)))
		if call.End(false); call.MatchedTokens == 8 {
			got = append(got, k)
		}
	}
	if !slices.Equal(got, want) {
		t.Errorf("the worker is believed to have prompts %v, want %v", got, want)
	}
}

// J2: events are repeated, reordered and dropped, and the worker restarts. Each is
// counted, and the index comes back to what the worker has.
func TestJ2_DrainedEvents(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := &standIn{} // so even its block size must be read from its events
		f := newFleet(t, routing(t, config.RouterKVCacheAware), w).running(t)
		w.emit(created(), stored(1, 1), stored(2, 2), eventOf(3, `{"type":"updated","block_hash":5}`))
		f.expectPrompts(t, 1, 2)

		w.emit(removed(5, 3), stored(4, 3), removed(6, 2), removed(6, 2))
		w.emit(stored(2, 2))
		f.expectPrompts(t, 1)
		f.expectMetric(t, misplaced, "reordered", 1)
		f.expectMetric(t, misplaced, "repeated", 2)
		f.expectMetric(t, resyncs, "gap", 0)

		// Lost: 7 removed prompt 1, and 8 stored prompt 4. Late: 9.
		w.emit(stored(10, 6))
		w.emit(stored(9, 5), removed(11, 5))
		f.expectMetric(t, resyncs, "gap", 1)
		f.expectMetric(t, misplaced, "reordered", 2)
		for range 3 {
			f.Pick(Context, askIDs(promptOf(4))).End(true)
			settle(guessAge)
		}
		f.expectPrompts(t, 4, 6)

		w.emit(created(), stored(1, 7))
		f.expectPrompts(t, 7)
		w.emit(stored(1, 8)) // another restart, whose created was lost
		f.expectPrompts(t, 8)
		f.expectMetric(t, resyncs, "restart", 2)
	})
}

// J2: two routers follow a worker whose small journal overflows, and which restarts.
// One of them starts when it is warm, and both are told of blocks that it never kept.
func TestJ2_BatonEvents(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, random := newSimulatedWorker(40, 4, 8), rand.New(rand.NewPCG(2, 0))
		routers := []fleet{newFleet(t, routing(t, config.RouterKVCacheAware), w).running(t)}
		for step := range 60 {
			switch step {
			case 20:
				routers = append(routers, newFleet(t, routing(t, config.RouterKVCacheAware), w).running(t))
			case 40:
				w.restart()
			}
			for range random.IntN(8) {
				w.compute(run(100*random.IntN(30), 2+random.IntN(20)))
			}
			routers[step%len(routers)].Pick(Context, askIDs(run(-100*step, 9))).End(true)
			settle(3 * pollInterval)
			for i, f := range routers {
				if cache, has := f.trackers["w0"].caches()[0], w.contents(); cache.len() != len(has) || int(f.atlas.match(has)[0]) != len(has) {
					t.Fatalf("step %d: router %d has %d blocks, and the worker %d", step, i, cache.len(), len(has))
				}
			}
		}
		for _, f := range routers {
			f.expectMetric(t, resyncs, "restart", 1)
			if f.metric(t, resyncs, "gap") == 0 {
				t.Error("no gap was counted")
			}
		}
	})
}

func TestAFinishedCallBringsAPoll(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newSimulatedWorker(40, 4, 8)
		f := newFleet(t, routing(t, config.RouterKVCacheAware, func(r *config.Router) { r.TrackRoutedBlocks = false }), w).running(t)
		settle(pollInterval / 2)
		w.compute(promptOf(1))
		f.Pick(Context, askIDs(promptOf(2))).End(true)
		settle(0)
		f.expectPrompts(t, 1)
	})
}

func TestPicksDoNotWaitForEvents(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := &standIn{info: `{"tokens_per_block":4}`, stalled: make(chan struct{}, 1)}
		f := newFleet(t, routing(t, config.RouterKVCacheAware), w).running(t)
		<-w.stalled
		f.Pick(Context, askIDs(promptOf(1))).End(true)
		f.Pick(Context, askIDs(promptOf(2))).End(false)
		f.expectPrompts(t, 1)
	})
}

func TestDisagreementsAreLoggedOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := &standIn{info: `{"disaggregated_params":null,"tokens_per_block":4,"kv_cache_hash_algo":"v2_sha256"}`}
		f := newFleet(t, routing(t, config.RouterKVCacheAware, func(r *config.Router) { r.TokensPerBlock = 32 }), w).running(t)
		w.emit(`{"event_id":0,"hash_algo":"v2_sha256","data":{"type":"stored","blocks":[{"block_hash":"0abc"}]}}`)
		f.Pick(Context, askIDs(promptOf(1))).End(true)
		f.expectPrompts(t, 1)
		w.emit("not JSON")
		f.expectLogged(t, "in_file=32 on_worker=4", 1)
		f.expectLogged(t, "hash_algo=v2_sha256", 1)
		f.expectLogged(t, "cannot follow", 1)
		f.expectLogged(t, "cache again", 1)
	})
}

func FuzzDrain(f *testing.F) {
	f.Add(created() + "," + stored(3, 1) + "," + removed(2, 1) + "," + stored(-1, 2))
	f.Fuzz(func(t *testing.T, events string) {
		fleet := newFleet(t, routing(t, config.RouterKVCacheAware), &standIn{events: []string{events}})
		follower := fleet.trackers["w0"].(*follower)
		if err := follower.poll(t.Context()); err != nil && follower.cache.len() > 0 {
			t.Errorf("blocks were taken from an answer that failed: %v", err)
		}
		fleet.Pick(Context, askIDs(promptOf(1)))
	})
}
