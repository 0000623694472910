package discovery

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
)

type metadata struct {
	Name            string `json:"name"`
	ResourceVersion string `json:"resourceVersion"`
}

// endpointSlice is what a router reads of Kubernetes' object of that name.
type endpointSlice struct {
	Metadata    metadata `json:"metadata"`
	AddressType string   `json:"addressType"`
	Ports       []struct {
		Name string `json:"name"`
		Port int    `json:"port"`
	} `json:"ports"`
	Endpoints []endpoint `json:"endpoints"`
}

type endpoint struct {
	Addresses  []string `json:"addresses"`
	Conditions struct {
		Ready       *bool `json:"ready"` // unset means ready
		Terminating bool  `json:"terminating"`
	} `json:"conditions"`
	TargetRef metadata `json:"targetRef"`
}

func (e endpoint) takesRequests() bool {
	return len(e.Addresses) > 0 && !e.Conditions.Terminating && (e.Conditions.Ready == nil || *e.Conditions.Ready)
}

// port returns 0 unless the slice has the port of that name or number or, without a name, just one.
func (s endpointSlice) port(name string) int {
	for _, port := range s.Ports {
		if port.Name == name || strconv.Itoa(port.Port) == name || name == "" && len(s.Ports) == 1 {
			return port.Port
		}
	}
	return 0
}

// members has each pod once, though it may be in two slices: for a moment while
// it moves, and always in a cluster with both IPv4 and IPv6.
func (s *service) members() []Member {
	all := slices.SortedFunc(maps.Values(s.slices), func(a, b endpointSlice) int {
		return cmp.Or(cmp.Compare(a.AddressType, b.AddressType), cmp.Compare(a.Metadata.Name, b.Metadata.Name))
	})
	var members []Member
	seen, bad := map[string]bool{}, map[string]string{}
	for _, slice := range all {
		port := slice.port(s.Port)
		for _, e := range slice.Endpoints {
			if !e.takesRequests() {
				continue
			}
			m := Member{Host: e.Addresses[0], Port: port, Role: s.role}
			m.ID = cmp.Or(e.TargetRef.Name, m.Address())
			if port == 0 {
				bad[slice.Metadata.Name] = fmt.Sprintf("it has no port %q: set kubernetes.port to the name of the Service's HTTP port", s.Port)
			} else if err := m.check(); err != nil {
				bad[slice.Metadata.Name] = err.Error()
			} else if !seen[m.ID] && !seen[m.Address()] {
				seen[m.ID], seen[m.Address()] = true, true
				members = append(members, m)
			}
		}
	}
	s.monitor.skip(bad)
	return members
}
