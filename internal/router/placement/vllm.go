package placement

import (
	"context"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// vllm is the surveyor of a vLLM worker. A request names a rank by its place among those
// behind the address, which is not its number if other addresses have the earlier ones.
type vllm struct{ peer }

// eventsConfig is the part of --kv-events-config that a subscriber needs. SGLang's is the same.
type eventsConfig struct {
	Endpoint string `json:"endpoint"`
	Replay   string `json:"replay_endpoint"`
}

func (c eventsConfig) ports() ports { return ports{portOf(c.Endpoint), portOf(c.Replay)} }

func portOf(endpoint string) int {
	if !strings.HasPrefix(endpoint, "tcp://") {
		return 0
	}
	port, _ := strconv.ParseUint(endpoint[strings.LastIndex(endpoint, ":")+1:], 10, 16) // 0 if there is none
	return int(port)
}

var vllmGauges = loadGauges{
	rank:    "engine",
	running: []string{"vllm:num_requests_running"},
	waiting: []string{"vllm:num_requests_waiting"},
	used:    []string{"vllm:kv_cache_usage_perc", "vllm:gpu_cache_usage_perc"},
}

const vllmCacheInfo = "vllm:cache_config_info"

func (w vllm) layout(ctx context.Context) (l layout, err error) {
	page, err := w.gauges(ctx, append(vllmGauges.names(), vllmCacheInfo))
	if err != nil {
		return l, err
	}
	for _, info := range page[vllmCacheInfo] {
		l.blockSize = info.label("block_size")
		if l.capacity = info.label("kv_cache_size_tokens"); l.capacity == 0 {
			l.capacity = l.blockSize * info.label("num_gpu_blocks")
		}
	}
	var sources map[int]eventsConfig
	if err := w.ask(ctx, "/kv_event_sources", &sources); err != nil && !isAbsent(err) {
		return layout{}, err
	}
	for _, rank := range slices.Sorted(maps.Keys(sources)) {
		l.ranks = append(l.ranks, sources[rank].ports())
	}
	if l.ranks == nil {
		l.ranks = make([]ports, len(vllmGauges.read(page)))
	}
	return l, nil
}

func (w vllm) loads(ctx context.Context) ([]rankLoad, error) {
	page, err := w.gauges(ctx, vllmGauges.names())
	return vllmGauges.read(page), err
}
