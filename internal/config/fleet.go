package config

import (
	"cmp"
	"net/url"
	"os"
	"reflect"
	"regexp"
	"strings"
	"time"
)

// Fleet says how routers and workers find each other, and how they leave.
type Fleet struct {
	// Cluster, if set, is the store in which workers register themselves.
	Cluster *Cluster `yaml:"disagg_cluster"`
	// MetadataFile is the YAML file of an etcd metadata server, the older way to do so.
	MetadataFile string `yaml:"metadata_server_config_file"`
	// Metadata is that file's content, after [Fleet.ReadMetadata].
	Metadata *Metadata `yaml:"-"`
	// DrainTimeoutSec bounds how long a server goes on after SIGTERM, to finish its requests.
	DrainTimeoutSec float64 `yaml:"drain_timeout_sec" range:"0,86400"`
	// StallTimeoutSec is how long a worker that has work may make no progress before it counts as frozen.
	StallTimeoutSec float64 `yaml:"stall_timeout_sec" range:"0.1,86400"`
}

// The drain ends within the 30 s that Kubernetes allows by default.
func defaultFleet() Fleet { return Fleet{DrainTimeoutSec: 25, StallTimeoutSec: 10} }

// DrainTimeout returns drain_timeout_sec as a duration.
func (f Fleet) DrainTimeout() time.Duration { return seconds(f.DrainTimeoutSec) }

// StallTimeout returns stall_timeout_sec as a duration.
func (f Fleet) StallTimeout() time.Duration { return seconds(f.StallTimeoutSec) }

func seconds(count float64) time.Duration { return time.Duration(count * float64(time.Second)) }

// ReadMetadata loads MetadataFile, if there is one.
func (f *Fleet) ReadMetadata() Findings {
	if f.MetadataFile == "" {
		return nil
	}
	file, err := ReadFile(f.MetadataFile)
	if err != nil {
		return Findings{{Verdict: Invalid, Source: "metadata_server_config_file", Text: err.Error()}}
	}
	var d decoder
	f.Metadata = new(defaultMetadata())
	d.decodeStruct(d.parse(file.Name, file.Data), reflect.ValueOf(f.Metadata).Elem())
	f.readPassword(os.Getenv(passwordVariable))
	return d.sorted()
}

// readPassword replaces the password of a store that has a user.
func (f *Fleet) readPassword(password string) {
	if f.Cluster != nil && f.Cluster.User != "" {
		f.Cluster.Password = cmp.Or(Secret(password), f.Cluster.Password)
	}
	if f.Metadata != nil && f.Metadata.User != "" {
		f.Metadata.Password = cmp.Or(Secret(password), f.Metadata.Password)
	}
}

func (f *Fleet) checkFleet(d *decoder, v *value) {
	if f.Cluster != nil && f.MetadataFile != "" {
		d.invalid(v.get("metadata_server_config_file"), "names a second store beside disagg_cluster: keep one of the two")
	}
}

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

// Kubernetes names the Service whose endpoints are a section's workers.
type Kubernetes struct {
	// Service is the Service's name.
	Service string `yaml:"service"`
	// Namespace is the Service's; empty means the router's own.
	Namespace string `yaml:"namespace"`
	// Port is the name or number of the workers' HTTP port; empty means the Service's only one.
	Port string `yaml:"port"`
	// CredentialsDir has the files token, ca.crt and namespace; empty means those of the pod.
	CredentialsDir string `yaml:"credentials_dir"`
}

var kubernetesName = regexp.MustCompile(`^([a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?)?$`)

func (k *Kubernetes) check(d *decoder, v *value) {
	if k.Service == "" {
		d.invalid(v, "service is missing: name the Service that selects these workers")
	}
	for _, name := range v.children {
		if name.kind == scalar && name.name != "credentials_dir" && !kubernetesName.MatchString(name.text) {
			d.invalid(name, "%s is not a Kubernetes name: use lower-case letters, digits and hyphens", name)
		}
	}
}

// Admission bounds the requests that a router lets in. Zero leaves a bound to the router.
type Admission struct {
	// MaxActive bounds the requests that the workers have at once.
	MaxActive int `yaml:"max_active" range:"0,16777216"`
	// MaxQueued bounds the requests that wait in the router for their turn.
	MaxQueued int `yaml:"max_queued" range:"0,16777216"`
	// MaxWaitMS bounds that wait.
	MaxWaitMS int `yaml:"max_wait_ms" range:"0,2147483647"`
}
