package config

import "slices"

// The values of dialect.
const (
	DialectTRTLLM = "trtllm"
	DialectVLLM   = "vllm"
	DialectSGLang = "sglang"
)

// Engine is what a router must be told of a section's vLLM or SGLang workers. Each list
// has one port for them all, or one for each of urls; read it with [Servers.PortOf].
type Engine struct {
	// KVEventsPorts are where the workers publish KV events. Data-parallel rank r uses the port plus r.
	KVEventsPorts []int `yaml:"kv_events_ports" range:"1,65535"`
	// KVReplayPorts are where they replay events that were missed, likewise.
	KVReplayPorts []int `yaml:"kv_replay_ports" range:"1,65535"`
	// BootstrapPorts are those of SGLang's context workers. Unset, each worker is asked.
	BootstrapPorts []int `yaml:"bootstrap_ports" range:"1,65535"`
	// DataParallelSize is the number of ranks behind each address. Unset, each worker is asked.
	DataParallelSize int `yaml:"data_parallel_size" range:"1,1024"`
}

// PortOf returns the entry of one of s's lists of ports for the worker at an address, or 0 if it has none.
func (s *Servers) PortOf(ports []int, address string) int {
	if len(ports) == 1 {
		return ports[0]
	}
	if i := slices.Index(s.URLs, address); i >= 0 && i < len(ports) {
		return ports[i]
	}
	return 0
}

// trtllmKeys are the top-level keys that only TensorRT-LLM's protocol has a use for.
var trtllmKeys = []string{"schedule_style", "node_id", "gen_tokids_ctxbytes"}

func (c *Disagg) checkDialect(d *decoder, v *value) {
	for i, s := range c.Sections() {
		s.checkEngine(d, v.get(sectionNames[i]), c.Dialect)
	}
	if written := v.at("generation_servers.bootstrap_ports"); written.isSet() && !written.equal(v.at("context_servers.bootstrap_ports")) {
		d.report(NoEffect, written, "has no effect: only context workers have a bootstrap server")
	}
	if c.Dialect == DialectTRTLLM {
		return
	}
	if d.startsWorkers && !d.explains {
		d.invalid(v.get("dialect"), "is %s, but baton up starts only Baton's workers: start those of %[1]s yourself, and run baton disaggregated", c.Dialect)
	}
	for _, name := range trtllmKeys {
		if written := v.get(name); written.isSet() {
			d.report(NoEffect, written, "has no effect under dialect %s: it is an option of trtllm", c.Dialect)
		}
	}
	if c.Dialect == DialectSGLang && c.Conditional != nil {
		d.invalid(v.get("conditional_disagg_config"), "needs generation workers that can read a prompt, which SGLang's refuse to: leave it out")
	}
	if s := &c.ContextServers; len(s.URLs) == 0 && s.Kubernetes == nil && !c.HasStore() && !v.at("context_servers.num_instances").isSet() {
		s.NumInstances = 0 // an aggregated pool
	}
}

func (s *Servers) checkEngine(d *decoder, section *value, dialect string) {
	for name, ports := range map[string][]int{"kv_events_ports": s.KVEventsPorts, "kv_replay_ports": s.KVReplayPorts, "bootstrap_ports": s.BootstrapPorts} {
		switch written := section.get(name); {
		case !written.isSet():
		case name == "bootstrap_ports" && dialect != DialectSGLang:
			d.invalid(written, "is for SGLang's workers: set dialect to sglang, or leave it out")
		case dialect == DialectTRTLLM:
			d.invalid(written, "is for the workers of vLLM and SGLang: set dialect, or leave it out")
		case len(ports) > 1 && len(ports) != len(s.URLs):
			d.invalid(written, "lists %d ports, but urls lists %d workers: write one port for them all, or one for each", len(ports), len(s.URLs))
		}
	}
	if written := section.get("data_parallel_size"); written.isSet() && dialect == DialectTRTLLM {
		d.invalid(written, "is for the workers of vLLM and SGLang: set dialect, or leave it out")
	}
}
