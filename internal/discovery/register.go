package discovery

import (
	"cmp"
	"context"
	"encoding/json/v2"
	"errors"
	"fmt"
	"math"
	"net"
	"net/url"
	"sync"
	"time"

	"baton/internal/config"
)

// leaveTimeout keeps a store that is down from delaying a worker's exit.
const leaveTimeout = time.Second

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

// A listing is the worker's records in one store.
type listing struct {
	*Registration
	store registry
	watch *monitor

	madeMS     int64 // the sinceMS that records are for
	records    records
	superseded []string // keys to remove
}

func (l *listing) run(ctx context.Context) {
	defer l.store.close()
	defer l.leave(ctx)
	if store := l.store.address().Hostname(); isLoopback(l.host) && !isLoopback(store) {
		l.watch.log.Warn("this worker registers a loopback address, which a router on another machine cannot reach: set --host", "store", store)
	}
	for announced := int64(0); ; {
		role, sinceMS, changed := l.current()
		wait := l.heartbeat
		err := l.renew(ctx, role, sinceMS)
		if l.watch.note(ctx, l.store.address().Host, err); err != nil {
			wait = min(wait, retryInterval)
		} else if announced != sinceMS {
			announced = sinceMS
			l.watch.log.Info("registered", "store", l.store.address().Host)
		}
		select {
		case <-ctx.Done():
			return
		case <-changed:
		case <-time.After(wait):
		}
	}
}

// renew writes before it removes, so that the worker is never unlisted.
func (l *listing) renew(ctx context.Context, role string, sinceMS int64) error {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	if l.madeMS != sinceMS {
		if err := l.describe(ctx, role, sinceMS); err != nil {
			return err
		}
	}
	ttlSeconds := cmp.Or(int64(math.Ceil(l.lease.Seconds())), maxTTLSeconds)
	for key, value := range l.records {
		if err := l.store.keep(ctx, key, value, ttlSeconds); err != nil {
			return err
		}
	}
	return l.removeSuperseded(ctx)
}

func (l *listing) describe(ctx context.Context, role string, sinceMS int64) error {
	host, err := l.ownHost(ctx)
	if err != nil {
		return err
	}
	l.supersede()
	for _, e := range newEntries(host, l.port, role, sinceMS) {
		key, record := l.write(e)
		value, err := json.Marshal(record)
		if err != nil {
			return err
		}
		l.records[key] = string(value)
	}
	l.madeMS = sinceMS
	return nil
}

func (l *listing) supersede() {
	for key := range l.records {
		l.superseded = append(l.superseded, key)
	}
	l.records = records{}
}

func (l *listing) removeSuperseded(ctx context.Context) error {
	for ; len(l.superseded) > 0; l.superseded = l.superseded[1:] {
		if err := l.store.remove(ctx, l.superseded[0]); err != nil {
			return err
		}
	}
	return nil
}

func (l *listing) leave(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), leaveTimeout)
	defer cancel()
	l.supersede()
	if l.removeSuperseded(ctx) != nil {
		l.watch.log.Info("the store did not answer, so the record is left to lapse", "store", l.store.address().Host)
	}
}

// ownHost falls back on this machine's address on the way to the store. It sends nothing.
func (l *listing) ownHost(ctx context.Context) (string, error) {
	if l.host != "" {
		return l.host, nil
	}
	conn, err := new(net.Dialer).DialContext(ctx, "udp", net.JoinHostPort(l.store.address().Hostname(), etcdPort))
	if err != nil {
		return "", fmt.Errorf("find this worker's own address: %w: set advertise_host", err)
	}
	defer func() { _ = conn.Close() }() // never used
	return conn.LocalAddr().(*net.UDPAddr).IP.String(), nil
}

func isLoopback(host string) bool { return host == "localhost" || net.ParseIP(host).IsLoopback() }
