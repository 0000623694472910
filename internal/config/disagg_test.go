package config

import (
	"slices"
	"testing"
)

func TestDisaggInheritsFromTheTopLevel(t *testing.T) {
	c, findings := LoadDisagg(yamlFile(`hostname: 0.0.0.0
port: 9000
model: org/name
free_gpu_memory_fraction: 0.25
disable_overlap_scheduler: True
context_servers:
  num_instances: 2
  disable_overlap_scheduler: true
  kv_cache_config: {free_gpu_memory_fraction: 0.2}
  urls: [a:1, "[::1]:2"]
generation_servers:
  router: {type: Round_Robin}
  tensor_parallel_size: 2
  urls: [b:3, b:4, b:5]
`))
	wantFindings(t, findings, NoEffect,
		"f.yaml:6: context_servers: the router applies no worker options (model, free_gpu_memory_fraction, disable_overlap_scheduler, kv_cache_config)",
		"f.yaml:11: generation_servers: the router applies no worker options")
	context, generation := c.ContextServers, c.GenerationServers
	if c.Hostname != "0.0.0.0" || c.Port != 9000 || !slices.Equal(context.URLs, []string{"a:1", "[::1]:2"}) ||
		generation.NumInstances != 3 || generation.Router.Type != RouterRoundRobin {
		t.Errorf("got %+v", c)
	}
	if context.Worker.Model != "org/name" || generation.Worker.Model != "org/name" || context.Worker.Port != 8000 ||
		context.Worker.KVCache.MemoryFraction() != 0.2 || generation.Worker.KVCache.MemoryFraction() != 0.25 {
		t.Errorf("workers are %+v and %+v", context.Worker, generation.Worker)
	}
}

func TestDisaggMistakes(t *testing.T) {
	for text, want := range map[string]string{
		"context_server: {}":            "did you mean context_servers?",
		"modl: x":                       "did you mean model?",
		"host: 0.0.0.0":                 "f.yaml:1: host: the router's address is hostname",
		"context_servers: {url: [a:1]}": "context_servers.url: unknown key: did you mean urls?",
		"context_servers: {router: {typ: round_robin}}":    "did you mean type?",
		"context_servers: {router: {type: random}}":        "use round_robin",
		"context_servers: [a:1]":                           "found a list, want a mapping",
		"generation_servers: {num_instances: 0}":           "nothing could answer a request",
		"context_servers: {use_tokens: true}":              "it belongs under router",
		"node_id: 256":                                     "out of range",
		"max_seq_len: x":                                   `f.yaml:1: max_seq_len: "x" is not a whole number`,
		"model: a\ncontext_servers: {model: b}":            "f.yaml:2: context_servers.model: differs from the top-level model on line 1",
		"context_servers: {num_instances: 2, urls: [a:1]}": "num_instances: is 2, but urls lists 1",
		"context_servers:\n urls:\n - a:1\n - http://a:2":  `f.yaml:4: context_servers.urls: "http://a:2" is not host:port`,
		"context_servers: {urls: [a]}":                     "is not host:port",
		"context_servers: {urls: [a:0]}":                   "is not host:port",
		"context_servers: {urls: [a:1, a:1]}":              "is listed twice",
		"context_servers: {urls: [a: 1]}":                  "found a mapping, want a list of single values",
	} {
		t.Run(text, func(t *testing.T) {
			_, findings := LoadDisagg(yamlFile(text))
			wantFindings(t, only(Invalid, findings), Invalid, want)
		})
	}
}
