package config

import (
	"net/url"
	"strings"
	"time"
)

// Cluster is a store with leases, in which workers register themselves.
type Cluster struct {
	// URI is etcd://host:port, or the http:// or https:// address of a router; several are joined by
	// commas. A router without one is the store itself.
	URI string `yaml:"cluster_uri"`
	// Name keeps clusters that share a store apart.
	Name string `yaml:"cluster_name"`
	// MinimalInstances are the workers that a router needs to become ready.
	MinimalInstances MinimalInstances `yaml:"minimal_instances"`
	// HeartbeatIntervalSec is the time between two renewals of a worker's lease.
	HeartbeatIntervalSec float64 `yaml:"heartbeat_interval_sec" range:"0,86400"`
	// InactiveTimeoutSec is the length of that lease.
	InactiveTimeoutSec float64 `yaml:"inactive_timeout_sec" range:"0,86400"`
	Login
}

func (c *Cluster) setDefaults() {
	*c = Cluster{MinimalInstances: MinimalInstances{Context: 1, Generation: 1}, HeartbeatIntervalSec: 5, InactiveTimeoutSec: 10}
}

// HeartbeatInterval returns heartbeat_interval_sec as a duration.
func (c Cluster) HeartbeatInterval() time.Duration { return seconds(c.HeartbeatIntervalSec) }

// InactiveTimeout returns inactive_timeout_sec as a duration.
func (c Cluster) InactiveTimeout() time.Duration { return seconds(c.InactiveTimeoutSec) }

func (c *Cluster) check(d *decoder, v *value) {
	c.checkLogin(d, v)
	if !isStoreList(c.URIs()) {
		// The value is not shown, since it may have a password in it.
		d.invalid(v.get("cluster_uri"), "is not a store's address: write etcd://host:2379, or a router's http://host:8000")
	}
}

// URIs splits cluster_uri. A part without a scheme gets that of the first.
func (c Cluster) URIs() []string {
	scheme, _, _ := strings.Cut(strings.TrimSpace(c.URI), "://")
	uris := words(c.URI)
	for i, uri := range uris {
		if !strings.Contains(uri, "://") {
			uris[i] = scheme + "://" + uri
		}
	}
	return uris
}

// MinimalInstances counts workers by role.
type MinimalInstances struct {
	// Context is the number of context workers.
	Context int `yaml:"context_servers" range:"0,"`
	// Generation is the number of generation workers.
	Generation int `yaml:"generation_servers" range:"0,"`
}

// Login is how to reach an etcd that is protected.
type Login struct {
	// User is the name of an etcd user.
	User string `yaml:"user"`
	// Password is that user's.
	Password Secret `yaml:"password"`
	// CACert is a PEM file with the authorities that sign etcd's certificate.
	CACert string `yaml:"ca_cert"`
	// CertCert is a PEM file with a client certificate.
	CertCert string `yaml:"cert_cert"`
	// CertKey is a PEM file with that certificate's private key.
	CertKey string `yaml:"cert_key"`
}

func (l *Login) checkLogin(d *decoder, v *value) {
	if l.Password != "" && l.User == "" {
		d.invalid(v.get("password"), "needs user beside it: name the etcd user")
	}
	d.wantTogether(v, "cert_cert", "cert_key")
}

func isStoreList(uris []string) bool {
	for _, uri := range uris {
		u, err := url.Parse(uri)
		if err != nil || u.Hostname() == "" || u.User != nil || (u.Scheme == "etcd") != strings.HasPrefix(uris[0], "etcd:") {
			return false
		}
		if u.Scheme != "etcd" && u.Scheme != "http" && u.Scheme != "https" {
			return false
		}
	}
	return true
}
