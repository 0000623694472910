package placement

import (
	"cmp"
	"context"
	"encoding/json/v2"
	"slices"

	"baton/internal/api"
)

// sglang is the surveyor of an SGLang worker, whose routes have changed from release to release.
type sglang struct {
	peer
	loadRoute int // the first that may still be there; see loads
	capacity  int
}

// sglangInfo is the part of /server_info that concerns routing.
type sglangInfo struct {
	Ranks    int `json:"dp_size"`
	PageSize int `json:"page_size"`
	Capacity int `json:"max_total_num_tokens"`
	// Flag is --kv-events-config. Recent releases also describe the publisher.
	Flag      string `json:"kv_events_config"`
	Publisher struct {
		Port       int `json:"endpoint_port_base"`
		ReplayPort int `json:"replay_endpoint_port_base"`
		BlockSize  int `json:"block_size"`
	} `json:"kv_events"`
}

func (w *sglang) layout(ctx context.Context) (layout, error) {
	var info sglangInfo
	err := w.ask(ctx, api.ServerInfoPath, &info)
	if isAbsent(err) {
		err = w.ask(ctx, "/get_server_info", &info)
	}
	if err != nil && !isAbsent(err) {
		return layout{}, err
	}
	flag := struct {
		Publisher string `json:"publisher"`
		eventsConfig
	}{eventsConfig: eventsConfig{Endpoint: "tcp://*:5557"}} // SGLang's default
	var first ports
	if json.Unmarshal([]byte(info.Flag), &flag) == nil && flag.Publisher == "zmq" {
		first = flag.ports()
	}
	first = ports{cmp.Or(info.Publisher.Port, first.events), cmp.Or(info.Publisher.ReplayPort, first.replay)}
	w.loadRoute, w.capacity = 0, info.Capacity
	return layout{cmp.Or(info.Publisher.BlockSize, info.PageSize), info.Capacity, consecutive(first, info.Ranks)}, nil
}

// loads takes the gauges last, since SGLang has them only on request and renews them only now and then.
func (w *sglang) loads(ctx context.Context) ([]rankLoad, error) {
	for routes := []func(context.Context) ([]rankLoad, error){w.currentLoads, w.olderLoads, w.gaugedLoads}; w.loadRoute < len(routes); w.loadRoute++ {
		if loads, err := routes[w.loadRoute](ctx); len(loads) > 0 || err != nil && !isAbsent(err) {
			return loads, err
		}
	}
	return nil, nil
}

// sglangLoad is one rank's entry on either route.
type sglangLoad struct {
	Rank    int     `json:"dp_rank"`
	Running int     `json:"num_running_reqs"`
	Waiting int     `json:"num_waiting_reqs"`
	Used    float64 `json:"token_usage"`
	// The older route counts waiting requests in both of these.
	Requests int `json:"num_reqs"`
	Tokens   int `json:"num_tokens"`
}

func (w *sglang) currentLoads(ctx context.Context) ([]rankLoad, error) {
	var answer struct {
		Loads []sglangLoad `json:"loads"`
	}
	if err := w.ask(ctx, "/v1/loads?include=core", &answer); err != nil {
		return nil, err
	}
	return byRank(answer.Loads, func(l sglangLoad) rankLoad { return rankLoad{l.Running, l.Waiting, l.Used} }), nil
}

func (w *sglang) olderLoads(ctx context.Context) ([]rankLoad, error) {
	var answer []sglangLoad
	if err := w.ask(ctx, "/get_load", &answer); err != nil {
		return nil, err
	}
	return byRank(answer, func(l sglangLoad) rankLoad {
		return rankLoad{l.Requests - l.Waiting, l.Waiting, min(float64(l.Tokens)/float64(cmp.Or(w.capacity, usualCapacity)), 1)}
	}), nil
}

func byRank(entries []sglangLoad, read func(sglangLoad) rankLoad) (loads []rankLoad) {
	slices.SortStableFunc(entries, func(a, b sglangLoad) int { return cmp.Compare(a.Rank, b.Rank) })
	for _, entry := range entries {
		loads = append(loads, read(entry))
	}
	return loads
}

var sglangGauges = loadGauges{
	rank:    "dp_rank",
	running: []string{"sglang:num_running_reqs", "sglang_num_running_reqs"},
	waiting: []string{"sglang:num_queue_reqs", "sglang_num_queue_reqs"},
	used:    []string{"sglang:token_usage", "sglang_token_usage"},
}

func (w *sglang) gaugedLoads(ctx context.Context) ([]rankLoad, error) {
	page, err := w.gauges(ctx, sglangGauges.names())
	return sglangGauges.read(page), err
}
