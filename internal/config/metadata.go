package config

// Metadata describes the store in which workers list themselves. [Check] reads
// such a file; no server does yet.
type Metadata struct {
	// ServerType is the kind of store.
	ServerType string `yaml:"server_type" enum:"etcd"`
	// Hostname is the store's host.
	Hostname string `yaml:"hostname"`
	// Port is the store's port.
	Port int `yaml:"port" range:"1,65535"`
	// HealthCheckTimeout is the number of seconds in which a worker must answer.
	HealthCheckTimeout float64 `yaml:"health_check_timeout" range:"0,"`
	// RefreshInterval is the number of seconds between two listings of the workers.
	RefreshInterval float64 `yaml:"refresh_interval" range:"0,"`
}

func defaultMetadata() Metadata {
	return Metadata{Hostname: "localhost", Port: 2379, HealthCheckTimeout: 5, RefreshInterval: 10}
}

func (m *Metadata) check(d *decoder, v *value) {
	if written := v.get("server_type"); !written.isSet() {
		d.invalid(v, "server_type is missing: add the line server_type: etcd")
	} else if m.ServerType != "" {
		d.report(NotBuilt, written, "service discovery is not built yet: list the workers under urls in the router's file")
	}
}
