package placement

import (
	"fmt"
	"net"
	"net/http"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"

	"baton/internal/config"
	"baton/internal/testevents"
)

const eventsPort, replayPort = 5557, 5657

// simulatedEngine describes itself as vLLM or SGLang does, and has a publisher for each rank.
type simulatedEngine struct {
	dialect string
	// older has only the routes of earlier releases, and silent publishes no events.
	older, silent bool
	publishers    []*testevents.Publisher
	stopped       atomic.Bool

	mu    sync.Mutex
	loads []rankLoad
}

func newSimulatedEngine(dialect string, ranks int) *simulatedEngine {
	e := &simulatedEngine{dialect: dialect, loads: make([]rankLoad, ranks)}
	for range ranks {
		e.publishers = append(e.publishers, &testevents.Publisher{})
	}
	return e
}

func (e *simulatedEngine) setLoads(loads ...rankLoad) {
	e.mu.Lock()
	e.loads = loads
	e.mu.Unlock()
	settle(pollInterval)
}

func (e *simulatedEngine) connect(port string) (net.Conn, error) {
	number, _ := strconv.Atoi(port)
	rank := (number - eventsPort) % (replayPort - eventsPort)
	if e.silent || rank < 0 || rank >= len(e.publishers) {
		return nil, syscall.ECONNREFUSED
	}
	return e.publishers[rank].Connect(number >= replayPort)
}

func (e *simulatedEngine) ServeHTTP(to http.ResponseWriter, r *http.Request) {
	e.mu.Lock()
	defer e.mu.Unlock()
	type object = map[string]any
	switch route := e.dialect + r.URL.Path; {
	case route == "vllm/metrics":
		for rank, l := range e.loads {
			_, _ = fmt.Fprintf(to, `# TYPE vllm:num_requests_running gauge
vllm:num_requests_running{engine="%d",model_name="a \"b\" c"} %d.0
vllm:num_requests_waiting{engine="%[1]d"} %[3]d.0
vllm:num_requests_waiting_by_reason{engine="%[1]d",reason="capacity"} 99.0
vllm:kv_cache_usage_perc{engine="%[1]d"} %[4]g
vllm:cache_config_info{block_size="16",engine="%[1]d",kv_cache_size_tokens="None",num_gpu_blocks="1000"} 1.0
`, rank, l.running, l.waiting, l.used)
		}
	case route == "vllm/kv_event_sources" && !e.older:
		sources := map[int]object{}
		for rank := 0; rank < len(e.loads) && !e.silent; rank++ {
			sources[rank] = object{"endpoint": fmt.Sprint("tcp://*:", eventsPort+rank), "replay_endpoint": fmt.Sprint("tcp://*:", replayPort+rank), "topic": ""}
		}
		answer(to, sources)
	case route == "sglang/server_info" && !e.older, route == "sglang/get_server_info" && e.older:
		info := object{"dp_size": len(e.loads), "page_size": 16, "max_total_num_tokens": 16000, "kv_events_config": nil, "kv_events": nil}
		if e.older && !e.silent {
			info["kv_events_config"] = fmt.Sprintf(`{"publisher":"zmq","replay_endpoint":"tcp://*:%d"}`, replayPort)
		} else if !e.silent {
			info["kv_events"] = object{"endpoint_port_base": eventsPort, "replay_endpoint_port_base": replayPort, "block_size": 16}
		}
		answer(to, info)
	case route == "sglang/v1/loads" && !e.older:
		var loads []object
		for rank, l := range e.loads {
			loads = append(loads, object{"dp_rank": rank, "num_running_reqs": l.running, "num_waiting_reqs": l.waiting, "token_usage": l.used})
		}
		answer(to, object{"loads": loads})
	case route == "sglang/get_load":
		var loads []object
		for rank, l := range e.loads {
			loads = append(loads, object{"dp_rank": rank, "num_reqs": l.running + l.waiting, "num_waiting_reqs": l.waiting, "num_tokens": int(l.used * 16000)})
		}
		answer(to, loads)
	default:
		http.NotFound(to, r)
	}
}

// enginesOf is routing, for the workers of a dialect.
func enginesOf(tb testing.TB, dialect, policy string, edits ...func(*config.Router)) func(*config.Disagg) {
	return func(c *config.Disagg) {
		routing(tb, policy, edits...)(c)
		c.Dialect = dialect
	}
}

// eachEngine runs a test for both engines, old and new, on synctest's clock. Old vLLM needs its ports in the file.
func eachEngine(t *testing.T, ranks int, test func(t *testing.T, e *simulatedEngine, start func(policy string, edits ...func(*config.Router)) fleet)) {
	for _, dialect := range []string{config.DialectVLLM, config.DialectSGLang} {
		for _, older := range []bool{false, true} {
			t.Run(fmt.Sprint(dialect, "/older=", older), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					e := newSimulatedEngine(dialect, ranks)
					e.older = older
					test(t, e, func(policy string, edits ...func(*config.Router)) fleet {
						f := newFleet(t, func(c *config.Disagg) {
							if enginesOf(t, dialect, policy, edits...)(c); older && dialect == config.DialectVLLM && !e.silent {
								c.ContextServers.KVEventsPorts, c.ContextServers.KVReplayPorts = []int{eventsPort}, []int{replayPort}
							}
						}, e).running(t)
						settle(0)
						return f
					})
				})
			})
		}
	}
}
