package placement

import (
	"fmt"

	"baton/internal/config"
	"baton/internal/router/policy"
)

// need is how much a role depends on something.
type need int

const (
	unused need = iota
	useful
	required
)

// rule is a role's policy, and what must be known to apply it.
type rule struct {
	policy policy.Policy
	// name is the setting to blame if a need cannot be met.
	name                string
	readsPrompt, caches bool
	tokenizer           need
	// index is the prefix_index that applies, if caches.
	index string
	// loads says that the engines' own figures count, and shunsFull that a rank without room is passed over.
	loads, shunsFull bool
	// needsChoice says that the prompt is of no interest while the role has only one place.
	needsChoice bool
}

func newRule(role Role, servers config.Servers, whole config.Disagg) (rule, error) {
	c := servers.Router
	r := rule{name: fmt.Sprintf("%s_servers.router.type %s", role, c.Type)}
	switch c.Type {
	case config.RouterRoundRobin:
		r.policy = &policy.RoundRobin{}
	case config.RouterLoadBalancing:
		r.policy, r.readsPrompt = &policy.LoadBalancing{UseTokens: c.UseTokens}, c.UseTokens
	case config.RouterConversation:
		r.policy, r.readsPrompt = &policy.Conversation{MatchThreshold: c.MatchThreshold, MaxSessions: c.MaxSessions}, true
		if c.UseTokenIDs {
			r.name, r.tokenizer = fmt.Sprintf("%s_servers.router.use_token_ids", role), required
		}
	case config.RouterKVCacheAware:
		r.policy, r.readsPrompt, r.caches, r.tokenizer = cacheAware(c), true, true, required
	case config.RouterLeastWork:
		r.policy = &policy.LeastWork{Fetches: role == Generation && hasContextWorkers(whole)}
		if len(servers.URLs) > 1 || isDiscovered(servers, whole) || isEngine(whole) { // or else there is nothing to choose, and no reason to tokenize
			r.readsPrompt, r.caches, r.tokenizer, r.needsChoice = true, true, useful, isEngine(whole)
		}
	default:
		return r, fmt.Errorf("%s is not a routing policy", r.name)
	}
	if role == Generation && whole.Conditional != nil && (!r.caches || r.tokenizer != required) {
		r.name, r.readsPrompt, r.caches, r.tokenizer = "conditional_disagg_config", true, true, required
		r.needsChoice = false
	}
	if r.caches {
		r.chooseIndex(role, c.PrefixIndex, isEngine(whole))
	}
	r.loads = isEngine(whole) && c.Type != config.RouterRoundRobin
	r.shunsFull = r.loads && c.Type != config.RouterConversation
	return r, nil
}

func (r *rule) chooseIndex(role Role, index string, isEngine bool) {
	switch r.index = index; {
	case index == config.IndexApproximate:
		r.tokenizer = unused
	case index == config.IndexExact:
		r.name, r.tokenizer = fmt.Sprintf("%s_servers.router.prefix_index exact", role), required
	case isEngine: // whose workers can be followed by text instead
		r.tokenizer = useful
	}
}

// cacheAware takes TensorRT-LLM's later rule only for a file that uses its options,
// so that one written for the first rule keeps its meaning.
func cacheAware(c config.Router) policy.Policy {
	if !c.WeighsLoad {
		return &policy.CacheShare{MaxBatchSize: c.MaxBatchSize, UseTokens: c.UseTokens}
	}
	return &policy.CacheBlocks{MaxBatchSize: c.MaxBatchSize, LoadWeight: c.LoadWeight, LoadCap: c.LoadCap, UseTokens: c.UseTokens}
}

func isDiscovered(servers config.Servers, whole config.Disagg) bool {
	return whole.HasStore() || servers.Kubernetes != nil
}

func hasContextWorkers(whole config.Disagg) bool {
	return len(whole.ContextServers.URLs) > 0 || isDiscovered(whole.ContextServers, whole)
}
