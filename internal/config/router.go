package config

import (
	"math"
	"reflect"
	"slices"
)

// Router holds the routing policy of one role. Start from [DefaultRouter]. The
// tag "for" lists the types that read an option; under any other it keeps its default.
type Router struct {
	// Type names the policy.
	Type string `yaml:"type" enum:"round_robin,load_balancing,kv_cache_aware,conversation,least_work"`

	// UseTokens counts load in prompt tokens, not in requests.
	UseTokens bool `yaml:"use_tokens" for:"load_balancing,kv_cache_aware"`
	// PrefixIndex says how a cached prefix is found: by the prompt's tokens and the workers'
	// events, or by its text and where that was sent before. Auto takes the first where it can.
	PrefixIndex string `yaml:"prefix_index" enum:"auto,exact,approximate" for:"kv_cache_aware,least_work"`
	// TokensPerBlock is the block size of prefix hashes. The loader fills it in
	// from the section's kv_cache_config; 0 leaves it to the workers.
	TokensPerBlock int `yaml:"tokens_per_block" range:"1,65536" for:"kv_cache_aware,conversation,least_work"`
	// MaxBatchSize is the number of requests at which a worker counts as full.
	// The section's max_batch_size replaces it.
	MaxBatchSize int `yaml:"max_batch_size" range:"1," for:"kv_cache_aware"`
	// TokenizerDir is a folder or a Hugging Face name to tokenize with.
	TokenizerDir string `yaml:"tokenizer_dir" for:"kv_cache_aware,conversation,least_work"`
	// ModelPath stands in for an unset tokenizer_dir.
	ModelPath string `yaml:"model_path" for:"kv_cache_aware,conversation,least_work"`
	// TrackRoutedBlocks credits a worker with a request's blocks without waiting
	// for its events.
	TrackRoutedBlocks bool `yaml:"track_routed_blocks" for:"kv_cache_aware"`
	// LoadWeight is the number of matched blocks that one active request cancels.
	LoadWeight float64 `yaml:"load_weight" range:"0," for:"kv_cache_aware"`
	// LoadCap is the share of max_batch_size from which a worker is passed over.
	LoadCap float64 `yaml:"load_cap" range:"0,inf" for:"kv_cache_aware"`
	// WeighsLoad says that the file sets load_weight or load_cap, even if only to
	// its default, and so was written for the rule that has them.
	WeighsLoad bool `yaml:"-"`

	// MatchThreshold is the share of a prompt that must match a conversation to join it.
	MatchThreshold float64 `yaml:"match_threshold" range:"0,1" for:"conversation"`
	// UseTokenIDs hashes token ids, not characters.
	UseTokenIDs bool `yaml:"use_token_ids" for:"conversation"`
	// HashSkipCount is the number of leading tokens left out of the hashes.
	HashSkipCount int `yaml:"hash_skip_count" range:"0," for:"conversation"`
	// MaxSessions bounds the conversations that are remembered.
	MaxSessions int `yaml:"max_sessions" range:"1," for:"conversation"`
}

// The types of router.
const (
	RouterRoundRobin    = "round_robin"
	RouterLoadBalancing = "load_balancing"
	RouterKVCacheAware  = "kv_cache_aware"
	RouterConversation  = "conversation"
	RouterLeastWork     = "least_work"
)

// The values of prefix_index.
const (
	IndexAuto        = "auto"
	IndexExact       = "exact"
	IndexApproximate = "approximate"
)

// DefaultRouter returns a policy with none of its options set.
func DefaultRouter(policy string) Router {
	r := Router{
		Type: policy, PrefixIndex: IndexAuto,
		MaxBatchSize: 64, TrackRoutedBlocks: true, LoadWeight: 0.25, LoadCap: math.Inf(1),
		MatchThreshold: 0.75, MaxSessions: 100_000,
	}
	if policy == RouterConversation {
		r.TokensPerBlock = 128
	}
	return r
}

// takes reports whether the policy reads an option.
func (r *Router) takes(option string) bool {
	f, _ := findField(routerType, option)
	return f.routers == nil || slices.Contains(f.routers, r.Type)
}

// check leaves every option that is unset, or is another policy's, at this policy's default.
func (r *Router) check(d *decoder, v *value) {
	defaults := reflect.ValueOf(DefaultRouter(r.Type))
	for _, f := range fieldsOf(routerType) {
		written := v.get(f.name)
		if written.isSet() && r.takes(f.name) {
			continue
		}
		if written.isSet() {
			d.report(NoEffect, written, "has no effect under %s: it is an option of %s", r.Type, oneOf(f.routers))
		}
		reflect.ValueOf(r).Elem().FieldByIndex(f.index).Set(defaults.FieldByIndex(f.index))
	}
	r.WeighsLoad = r.takes("load_weight") && (v.get("load_weight").isSet() || v.get("load_cap").isSet())
}

// follow takes what the section says of its workers, where it says anything.
func (r *Router) follow(d *decoder, section *value, w Worker) {
	if section.get("max_batch_size").isSet() && r.takes("max_batch_size") {
		if own := section.at("router.max_batch_size"); own.isSet() && r.MaxBatchSize != w.MaxBatchSize {
			d.report(NoEffect, own, "has no effect where the section sets max_batch_size too")
		}
		r.MaxBatchSize = w.MaxBatchSize
	}
	if section.at("kv_cache_config.tokens_per_block").isSet() && r.takes("tokens_per_block") && r.TokensPerBlock == 0 {
		r.TokensPerBlock = w.KVCache.TokensPerBlock
	}
}
