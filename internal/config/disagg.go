package config

import "time"

// Disagg describes a router and the workers behind it. Start from [DefaultDisagg].
type Disagg struct {
	// Hostname is the address that the router listens on.
	Hostname string `yaml:"hostname"`
	// Port is the router's HTTP port; 0 takes any free one.
	Port int `yaml:"port" range:"0,65535"`

	ContextServers    Servers `yaml:"context_servers"`
	GenerationServers Servers `yaml:"generation_servers"`

	// ServerStartTimeout bounds the wait for every listed worker to be healthy.
	ServerStartTimeout time.Duration `yaml:"-"`
	// RequestTimeout bounds one whole call to a worker, streaming included.
	RequestTimeout time.Duration `yaml:"-"`
}

// Servers describes the workers of one role.
type Servers struct {
	// NumInstances is the number of workers.
	NumInstances int `yaml:"num_instances" range:"0,"`
	// URLs holds one "host:port" for each worker, with no scheme.
	URLs []string `yaml:"urls,omitempty"`
	// Router says how a worker is picked.
	Router Router `yaml:"router"`
	// Worker holds the section's other keys, and those that it inherits from
	// the top level. The router never applies them.
	Worker Worker `yaml:"-"`
}

// Router holds the routing policy of one role.
type Router struct {
	// Type is RouterRoundRobin.
	Type string `yaml:"type" enum:"round_robin" unbuilt:"load_balancing,kv_cache_aware,conversation"`
}

// RouterRoundRobin takes the workers in turn.
const RouterRoundRobin = "round_robin"

// DefaultDisagg returns the settings of an empty file: one worker of each
// role, with no address.
func DefaultDisagg() Disagg {
	servers := Servers{NumInstances: 1, Router: Router{Type: RouterRoundRobin}, Worker: DefaultWorker()}
	return Disagg{
		Hostname:           "localhost",
		Port:               8000,
		ContextServers:     servers,
		GenerationServers:  servers,
		ServerStartTimeout: 180 * time.Second,
		RequestTimeout:     180 * time.Second,
	}
}

func (c *Disagg) check(d *decoder, v *value) {
	if c.Hostname == "" {
		d.invalid(v.get("hostname"), emptyHost)
	}
}
