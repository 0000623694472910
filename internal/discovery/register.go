package discovery

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/url"
	"sync"
	"time"

	"baton/internal/config"
)

// A registry is a store as a worker sees it.
type registry interface {
	address() *url.URL
	// keep writes the record unless it is there, and renews its lease.
	keep(ctx context.Context, key, value string, ttlSeconds int64) error
	remove(ctx context.Context, key string) error
	close()
}

// A Registration lists one worker in its stores. With none configured it does nothing.
type Registration struct {
	registries []registry
	write      writer
	heartbeat  time.Duration
	lease      time.Duration // 0 for the longest
	monitor    *monitor
	host       string // empty for the address that leads to each store
	port       int

	mu      sync.Mutex
	role    string
	sinceMS int64
	changed chan struct{} // closed and replaced with the role
}

// NewRegistration is for the worker that listens on listening. It reads
// certificates, but calls nobody yet.
func NewRegistration(cfg config.Worker, listening net.Addr, o Options) (*Registration, error) {
	bound := listening.(*net.TCPAddr)
	r := &Registration{monitor: newMonitor(o), host: cfg.AdvertiseHost, port: bound.Port, changed: make(chan struct{})}
	if r.host == "" && !bound.IP.IsUnspecified() {
		r.host = bound.IP.String()
	}
	r.SetRole(cfg.ServerRole)
	switch {
	case cfg.Cluster != nil:
		return r, r.joinCluster(*cfg.Cluster, o)
	case cfg.Metadata != nil:
		scheme := "http"
		if cfg.TLS.CertFile != "" {
			scheme = "https"
		}
		// Routers need no lease here, but with one a crash leaves nothing behind.
		r.write, r.heartbeat, r.lease = metadataWriter(cfg.ServedName(), scheme), cfg.Metadata.Refresh(), 3*cfg.Metadata.Refresh()
		return r, r.joinEtcd(metadataAddresses(*cfg.Metadata), cfg.Metadata.Login, o)
	}
	return r, nil
}

func (r *Registration) joinCluster(cluster config.Cluster, o Options) error {
	if cluster.URI == "" {
		return errors.New("disagg_cluster.cluster_uri is missing, so this worker cannot register: write a router's http://host:8000, or etcd://host:2379")
	}
	r.write, r.heartbeat, r.lease = clusterWriter(cluster.Name), cluster.HeartbeatInterval(), cluster.InactiveTimeout()
	if r.heartbeat <= 0 || r.lease > 0 && r.heartbeat >= r.lease {
		r.heartbeat = cmp.Or(r.lease/2, 5*time.Second)
		o.Log.Warn("heartbeat_interval_sec is not between 0 and inactive_timeout_sec, so the record would lapse; using another", "heartbeat", r.heartbeat)
	}
	isEtcd, addresses, err := storesOf(cluster)
	if err != nil {
		return err
	}
	if isEtcd {
		return r.joinEtcd(addresses, cluster.Login, o)
	}
	for _, address := range addresses {
		r.registries = append(r.registries, routerStore{address, o.peers()})
	}
	return nil
}

func (r *Registration) joinEtcd(addresses []*url.URL, login config.Login, o Options) error {
	store, err := newEtcd(addresses, login, o.Log)
	if err == nil {
		r.registries = append(r.registries, store)
	}
	return err
}

// SetRole lists the worker under config.RoleContext, config.RoleGeneration or, if
// role is empty, both. It does not wait for the stores.
func (r *Registration) SetRole(role string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.role, r.sinceMS = role, max(time.Now().UnixMilli(), r.sinceMS+1)
	close(r.changed)
	r.changed = make(chan struct{})
}

func (r *Registration) current() (role string, sinceMS int64, changed <-chan struct{}) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.role, r.sinceMS, r.changed
}

// Run keeps the worker listed until ctx ends, and then takes it off at once. Call
// it when the worker is ready, and end it when the worker has turned unready.
func (r *Registration) Run(ctx context.Context) {
	var running sync.WaitGroup
	for _, store := range r.registries {
		running.Go(func() { (&listing{Registration: r, store: store, watch: r.monitor.another()}).run(ctx) })
	}
	running.Wait()
}
