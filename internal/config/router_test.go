package config

import "testing"

func TestRouterOptions(t *testing.T) {
	for text, change := range map[string]func(*Router){
		"router: {type: conversation}": func(r *Router) { r.Type, r.TokensPerBlock = RouterConversation, 128 },
		"router: {type: conversation, match_threshold: 0, hash_skip_count: 3}\nkv_cache_config: {tokens_per_block: 8}": func(r *Router) {
			r.Type, r.TokensPerBlock, r.MatchThreshold, r.HashSkipCount = RouterConversation, 128, 0, 3
		},
		"router: {type: load_balancing, use_tokens: True}": func(r *Router) { r.Type, r.UseTokens = RouterLoadBalancing, true },
		"router: {type: kv_cache_aware, load_cap: .inf}":   func(r *Router) { r.Type, r.WeighsLoad = RouterKVCacheAware, true },
		"router: {type: kv_cache_aware, max_batch_size: 5, load_cap: 0.5}\nmax_batch_size: 7\nkv_cache_config: {tokens_per_block: 32}": func(r *Router) {
			r.Type, r.MaxBatchSize, r.TokensPerBlock, r.LoadCap, r.WeighsLoad = RouterKVCacheAware, 7, 32, 0.5, true
		},
		"router: {type: kv_cache_aware, max_batch_size: 5, tokens_per_block: 4}\nkv_cache_config: {tokens_per_block: 8}": func(r *Router) {
			r.Type, r.MaxBatchSize, r.TokensPerBlock = RouterKVCacheAware, 5, 4
		},
	} {
		want := DefaultRouter(RouterRoundRobin)
		change(&want)
		// The block stands at the top level, so both sections have it.
		for _, section := range new(mustLoad(t, LoadDisagg, text)).Sections() {
			if section.Router != want {
				t.Errorf("%s:\ngot  %+v\nwant %+v", text, section.Router, want)
			}
		}
	}
}

func TestAnotherPolicysOptionIsReported(t *testing.T) {
	c, findings := LoadDisagg(yamlFile("context_servers: {router: {type: load_balancing, load_weight: 2}}"))
	wantFindings(t, findings, NoEffect, "router.load_weight: has no effect under load_balancing: it is an option of kv_cache_aware")
	if got := c.ContextServers.Router; got != DefaultRouter(RouterLoadBalancing) {
		t.Errorf("got %+v, want the defaults", got)
	}
}

func TestConditionalDisaggregation(t *testing.T) {
	if c := mustLoad(t, LoadDisagg, "conditional_disagg_config: {}"); c.Conditional != nil {
		t.Errorf("an empty mapping gives %+v, want none", c.Conditional)
	}
	const text = "conditional_disagg_config: {max_local_prefill_length: 0}"
	if c := mustLoad(t, LoadDeployment, text); c.Conditional == nil {
		t.Error("a threshold of 0 is taken for none")
	}
	_, findings := LoadDisagg(yamlFile(text))
	wantFindings(t, findings, Invalid, "set generation_servers.router.type to kv_cache_aware or least_work")
}

func TestMissingAddresses(t *testing.T) {
	c := mustLoad(t, LoadDisagg, "generation_servers: {urls: [a:1]}")
	wantFindings(t, c.MissingAddresses("f.yaml"), Invalid, "f.yaml: context_servers.urls: lists no worker")
	c.BenchmarkGenOnly = true
	wantFindings(t, c.MissingAddresses("f.yaml"), Invalid)
	c = mustLoad(t, LoadDisagg, "context_servers: {num_instances: 0}")
	wantFindings(t, c.MissingAddresses("f.yaml"), Invalid, "generation_servers.urls")
}
