package config

import "time"

// Metadata describes an etcd in which workers list themselves, without leases.
type Metadata struct {
	// ServerType is the kind of store.
	ServerType string `yaml:"server_type" enum:"etcd"`
	// Hostname is the store's host.
	Hostname string `yaml:"hostname"`
	// Port is the store's port.
	Port int `yaml:"port" range:"1,65535"`
	// HealthCheckTimeout is the number of seconds in which a worker must answer.
	HealthCheckTimeout float64 `yaml:"health_check_timeout" range:"0.01,86400"`
	// RefreshInterval is the number of seconds between two listings of the workers.
	RefreshInterval float64 `yaml:"refresh_interval" range:"0.01,86400"`
	Login
}

func defaultMetadata() Metadata {
	return Metadata{Hostname: "localhost", Port: 2379, HealthCheckTimeout: 5, RefreshInterval: 10}
}

// CheckTimeout returns health_check_timeout as a duration.
func (m Metadata) CheckTimeout() time.Duration { return seconds(m.HealthCheckTimeout) }

// Refresh returns refresh_interval as a duration.
func (m Metadata) Refresh() time.Duration { return seconds(m.RefreshInterval) }

func (m *Metadata) check(d *decoder, v *value) {
	m.checkLogin(d, v)
	if !v.get("server_type").isSet() {
		d.invalid(v, "server_type is missing: add the line server_type: etcd")
	}
}
