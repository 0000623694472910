package router

import (
	"net/http"
	"slices"

	"baton/internal/api"
	"baton/internal/discovery"
)

const clusterInfoPath = "/cluster_info"

// byRole is how TensorRT-LLM's /cluster_info keys what it tells of a store.
type byRole[T any] struct {
	Context    T `json:"context_servers"`
	Generation T `json:"generation_servers"`
}

// clusterInfo answers before the router is ready too, since that is what it tells.
func (r *router) clusterInfo(w http.ResponseWriter, _ *http.Request) {
	var info struct {
		Ready   bool                        `json:"is_ready"`
		Workers *byRole[[]discovery.Member] `json:"current_workers,omitzero"`
		Minimal *byRole[int]                `json:"minimal_instances,omitzero"`
		Servers struct {
			Context    []string `json:"context"`
			Generation []string `json:"generation"`
		} `json:"server_lists"`
	}
	v := r.view()
	info.Ready = r.ready.Load() && r.unready(v) == nil
	info.Servers.Context, info.Servers.Generation = addressesOf(v.Context), addressesOf(v.Generation)
	if cluster := r.cfg.Cluster; cluster != nil {
		in := func(role discovery.Role) []discovery.Member {
			return slices.DeleteFunc(slices.Clone(v.members), func(m discovery.Member) bool { return m.Role != role })
		}
		info.Workers = &byRole[[]discovery.Member]{in(discovery.Context), in(discovery.Generation)}
		info.Minimal = &byRole[int]{cluster.MinimalInstances.Context, cluster.MinimalInstances.Generation}
	}
	_ = api.WriteJSON(w, http.StatusOK, info) // fails only if the client has gone
}
