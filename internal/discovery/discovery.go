// Package discovery tells a router which workers there are, and lists a worker
// where routers look: in a router's own store, in etcd, or behind a Kubernetes
// Service. Whether a listed worker can serve is left to the router.
package discovery

import (
	"cmp"
	"context"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"strconv"
	"sync"

	"github.com/prometheus/client_golang/prometheus"

	"baton/internal/access"
	"baton/internal/api"
	"baton/internal/config"
)

// Role is a worker's part, numbered as in TensorRT-LLM's records.
type Role int

// The roles, in the order of [config.Disagg.Sections].
const (
	Context Role = iota
	Generation
)

var roleNames = []string{Context: config.RoleContext, Generation: config.RoleGeneration}

// A Member is a worker in one role; a worker that plays both is two members.
// As JSON it is TensorRT-LLM's record.
type Member struct {
	ID   string `json:"worker_id"`
	Host string `json:"host"`
	Port int    `json:"port"`
	Role Role   `json:"role"`
}

// Address returns the member's host:port.
func (m Member) Address() string { return net.JoinHostPort(m.Host, strconv.Itoa(m.Port)) }

func sortMembers(members []Member) {
	slices.SortFunc(members, func(a, b Member) int {
		return cmp.Or(cmp.Compare(a.Role, b.Role), cmp.Compare(a.Host, b.Host), cmp.Compare(a.Port, b.Port), cmp.Compare(a.ID, b.ID))
	})
}

// Options are what discovery needs of the server that it runs in.
type Options struct {
	Guard   *access.Guard
	Metrics prometheus.Registerer
	Log     *slog.Logger
}

// peers opens a connection for each call, so that there is nothing to close.
func (o Options) peers() http.RoundTripper {
	return o.Guard.Peers(&http.Transport{DisableKeepAlives: true})
}

// A feed reports its whole list whenever that may have changed, until ctx ends.
type feed func(ctx context.Context, report func([]Member))

// A Source is a router's view of the workers.
type Source struct {
	feeds []feed
	fixed []Member
	store *store // nil unless the router is the store
}

// NewSource follows what cfg names. It reads certificates, but calls nobody yet.
func NewSource(cfg config.Disagg, o Options) (*Source, error) {
	s, watch := &Source{}, newMonitor(o)
	switch {
	case cfg.Cluster != nil:
		return s, s.followCluster(*cfg.Cluster, o, watch)
	case cfg.Metadata != nil:
		return s, s.followMetadata(cfg, o, watch)
	}
	for role, section := range cfg.Sections() {
		if section.Kubernetes == nil {
			s.fixed = append(s.fixed, listedIn(section, Role(role))...)
			continue
		}
		service, err := newService(*section.Kubernetes, Role(role), watch.another())
		if err != nil {
			return nil, err
		}
		s.feeds = append(s.feeds, service.follow)
	}
	return s, nil
}

func (s *Source) followCluster(cluster config.Cluster, o Options, watch *monitor) error {
	r := &roster{parse: clusterParser(cluster.Name), prober: prober{o.peers(), probeTimeout}, monitor: watch}
	isEtcd, addresses, err := storesOf(cluster)
	if err != nil {
		return err
	}
	if isEtcd {
		store, err := newEtcd(addresses, cluster.Login, o.Log)
		if err != nil {
			return err
		}
		r.list = store.lister(clusterPrefix(cluster.Name), relistInterval, watch, nil)
	} else {
		s.store = newStore()
		r.list = s.store.list
	}
	s.feeds = append(s.feeds, r.follow)
	return nil
}

func (s *Source) followMetadata(cfg config.Disagg, o Options, watch *monitor) error {
	store, err := newEtcd(metadataAddresses(*cfg.Metadata), cfg.Metadata.Login, o.Log)
	if err != nil {
		return err
	}
	r := &roster{parse: parseMetadata, prober: prober{o.peers(), cfg.Metadata.CheckTimeout()}, monitor: watch}
	for role, section := range cfg.Sections() {
		r.known = append(r.known, listedIn(section, Role(role))...)
	}
	r.list = store.lister(metadataPrefix, cfg.Metadata.Refresh(), watch, r.deadKeys)
	s.feeds = append(s.feeds, r.follow)
	return nil
}

// listedIn takes addresses that package config has checked.
func listedIn(section *config.Servers, role Role) []Member {
	var members []Member
	for _, address := range section.URLs {
		host, digits, _ := net.SplitHostPort(address)
		port, _ := strconv.Atoi(digits)
		members = append(members, Member{ID: roleNames[role] + "-" + address, Host: host, Port: port, Role: role})
	}
	return members
}

// Mount adds the routes of the store, if this router is one.
func (s *Source) Mount(mux *api.Mux) {
	if s.store != nil {
		s.store.mount(mux)
	}
}

// Run calls changed with all members, at once and then on each change, until ctx
// ends. The calls do not overlap. A store that cannot be reached changes nothing,
// and a worker whose record has gone stays for as long as it is healthy.
func (s *Source) Run(ctx context.Context, changed func([]Member)) {
	var mu sync.Mutex
	var running sync.WaitGroup
	lists, last := make([][]Member, len(s.feeds)), s.fixed
	changed(slices.Clone(last))
	for i, follow := range s.feeds {
		running.Go(func() {
			follow(ctx, func(members []Member) {
				mu.Lock()
				defer mu.Unlock()
				lists[i] = members
				all := append(slices.Concat(lists...), s.fixed...)
				if sortMembers(all); !slices.Equal(all, last) && ctx.Err() == nil {
					last = all
					changed(slices.Clone(all))
				}
			})
		})
	}
	running.Wait()
	<-ctx.Done()
}
