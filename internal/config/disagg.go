package config

import (
	"cmp"
	"time"
)

// Disagg describes a router and the workers behind it. Start from [DefaultDisagg].
type Disagg struct {
	// Hostname is the address that the router listens on.
	Hostname string `yaml:"hostname"`
	// Port is the router's HTTP port; 0 takes any free one.
	Port int `yaml:"port" range:"0,65535"`

	// Dialect is the engine that the workers run. Baton's own speak trtllm.
	Dialect string `yaml:"dialect" enum:"trtllm,vllm,sglang"`
	// ContextServers are the workers that prefill.
	ContextServers Servers `yaml:"context_servers"`
	// GenerationServers are the workers that decode.
	GenerationServers Servers `yaml:"generation_servers"`

	// MaxRetries is the number of extra attempts at a call to a worker.
	MaxRetries int `yaml:"max_retries" range:"0,1000"`
	// Conditional, if set, skips the context worker when the generation worker
	// has most of the prompt.
	Conditional *Conditional `yaml:"conditional_disagg_config"`
	// ScheduleStyle says which of the two workers is called first.
	ScheduleStyle string `yaml:"schedule_style" enum:"context_first,generation_first"`
	// NodeID is part of every request id. Unset, it is random.
	NodeID *int `yaml:"node_id" range:"0,255"`
	// GenTokidsCtxbytes relays the token ids of a chat prompt as base64.
	GenTokidsCtxbytes bool `yaml:"gen_tokids_ctxbytes"`
	// AllowRequestChatTemplate lets a request bring its own chat template.
	AllowRequestChatTemplate bool `yaml:"allow_request_chat_template"`
	// Admission bounds the queue in front of prefill.
	Admission Admission `yaml:"admission"`

	Access
	Fleet

	// ReturnPerfMetrics turns on the Server-Timing headers.
	// Use [Disagg.ReturnsPerfMetrics].
	ReturnPerfMetrics bool `yaml:"return_perf_metrics"`
	// PerfMetricsMaxRequests bounds the entries kept for /perf_metrics; 0 keeps none.
	PerfMetricsMaxRequests int `yaml:"perf_metrics_max_requests" range:"0,16777216"`
	// PerfMetricsOutputDir is a folder that gets each request's entry as a line of JSON.
	PerfMetricsOutputDir string `yaml:"perf_metrics_output_dir"`
	// OTLP says where the router sends its spans.
	OTLP OTLP `yaml:"otlp_config"`

	// ServerStartTimeout bounds the wait for every listed worker to be healthy.
	ServerStartTimeout time.Duration `yaml:"-"`
	// RequestTimeout bounds one whole call to a worker, streaming included.
	RequestTimeout time.Duration `yaml:"-"`
	// BenchmarkGenOnly calls no context worker, and needs none.
	// TRTLLM_DISAGG_BENCHMARK_GEN_ONLY sets it.
	BenchmarkGenOnly bool `yaml:"-"`
	// NoRetry forbids retries of every kind. TRTLLM_DISAGG_NO_RETRY sets it.
	NoRetry bool `yaml:"-"`
}

// Conditional holds the threshold of conditional disaggregation.
type Conditional struct {
	// MaxLocalPrefillLength is the most prompt tokens that a generation worker
	// with a cache hit computes by itself.
	MaxLocalPrefillLength int `yaml:"max_local_prefill_length" range:"0,"`
}

// The values of schedule_style.
const (
	ContextFirst    = "context_first"
	GenerationFirst = "generation_first"
)

// Servers describes the workers of one role.
type Servers struct {
	// NumInstances is the number of workers. With no context workers, the
	// generation workers serve whole requests.
	NumInstances int `yaml:"num_instances" range:"0,"`
	// URLs holds one "host:port" for each worker, with no scheme. An address in
	// both sections is one worker that plays both roles.
	URLs []string `yaml:"urls"`
	// Kubernetes, if set, lists the workers in place of urls.
	Kubernetes *Kubernetes `yaml:"kubernetes"`
	// Router says how a worker is picked.
	Router Router `yaml:"router"`
	Engine
	// Worker holds the section's other keys, and those that it inherits from
	// the top level. The router never applies them, but to tokenize as the workers
	// do it may read Model (empty if unset), Tokenizer, Revision, ChatTemplate and
	// SkipTokenizerInit.
	Worker Worker `yaml:"-"`
}

// DefaultDisagg returns the settings of an empty file: one worker of each
// role, with no address.
func DefaultDisagg() Disagg {
	servers := Servers{NumInstances: 1, Router: DefaultRouter(RouterRoundRobin), Worker: DefaultWorker()}
	return Disagg{
		Hostname:           "localhost",
		Port:               8000,
		Dialect:            DialectTRTLLM,
		ContextServers:     servers,
		GenerationServers:  servers,
		Fleet:              defaultFleet(),
		MaxRetries:         1,
		ScheduleStyle:      ContextFirst,
		ServerStartTimeout: 180 * time.Second,
		RequestTimeout:     180 * time.Second,
	}
}

func (c *Disagg) check(d *decoder, v *value) {
	if c.Hostname == "" {
		d.invalid(v.get("hostname"), emptyHost)
	}
	if c.GenerationServers.NumInstances == 0 {
		d.invalid(v.at("generation_servers.num_instances"), "is 0, so nothing could answer a request: write 1 or more")
	}
	if policy := c.GenerationServers.Router.Type; c.Conditional != nil && policy != RouterKVCacheAware && policy != RouterLeastWork {
		d.invalid(v.get("conditional_disagg_config"),
			"needs to know what generation workers have cached, which %s does not: set generation_servers.router.type to %s or %s",
			policy, RouterKVCacheAware, RouterLeastWork)
	}
	c.shareAuthKey(d, v)
	c.checkFleet(d, v)
	c.checkSources(d, v)
	c.checkDialect(d, v)
	if d.startsWorkers {
		c.checkDeployment(d, v)
	}
}

// checkSources holds each section to one list of its workers.
func (c *Disagg) checkSources(d *decoder, v *value) {
	for i, s := range c.Sections() {
		section := v.get(sectionNames[i])
		switch {
		case s.Kubernetes != nil && (c.HasStore() || len(s.URLs) > 0):
			d.invalid(section.get("kubernetes"), "is a second list of these workers: leave out this, or urls, disagg_cluster and metadata_server_config_file")
		case s.Kubernetes != nil && d.startsWorkers && !d.explains:
			d.invalid(section.get("kubernetes"), "lists workers that Kubernetes starts: leave it out, or run baton disaggregated")
		case c.Cluster != nil && len(s.URLs) > 0 && !d.startsWorkers:
			d.report(NoEffect, section.get("urls"), "has no effect beside disagg_cluster, which lists the workers")
		}
	}
}

// HasStore says that workers register themselves.
func (c *Disagg) HasStore() bool { return c.Cluster != nil || c.MetadataFile != "" }

// shareAuthKey gives the router and both sections the key that any of them has.
func (c *Disagg) shareAuthKey(d *decoder, v *value) {
	for i, s := range c.Sections() {
		key := s.Worker.InternalRequestAuthKey
		c.InternalRequestAuthKey = cmp.Or(c.InternalRequestAuthKey, key)
		if key != "" && key != c.InternalRequestAuthKey {
			d.invalid(v.get(sectionNames[i]).get("internal_request_auth_key"), "differs from the file's other key: write one key, at the top level")
		}
	}
	c.SetAuthKey(c.InternalRequestAuthKey)
}

// SetAuthKey sets the key of the router and of all workers.
func (c *Disagg) SetAuthKey(key Secret) {
	c.InternalRequestAuthKey = key
	for _, s := range c.Sections() {
		s.Worker.InternalRequestAuthKey = key
	}
}

// Sections returns the context section and then the generation section.
func (c *Disagg) Sections() []*Servers {
	return []*Servers{&c.ContextServers, &c.GenerationServers}
}

// MissingAddresses reports each section whose workers a router could not find.
func (c *Disagg) MissingAddresses(source string) Findings {
	var findings Findings
	for i, s := range c.Sections() {
		isUnused := s.NumInstances == 0 || s == &c.ContextServers && c.BenchmarkGenOnly
		if len(s.URLs) == 0 && s.Kubernetes == nil && !c.HasStore() && !isUnused {
			findings = append(findings, Finding{
				Verdict: Invalid, Source: source, Key: sectionNames[i] + ".urls",
				Text: "lists no worker, and there is no discovery: list each worker's host:port, set disagg_cluster or kubernetes, or let baton up -c start them",
			})
		}
	}
	return findings
}
