package placement

import (
	"baton/internal/config"
	"baton/internal/router/policy"
)

// question is a request as one role's policy sees it.
type question struct {
	policy.Request
	prompt *prompt
	size   int    // the load that it will be, for policies that weigh prompts
	views  []view // one for each naming among the caches
}

// view is a prompt's blocks under one naming, and how many of them each cache has, by its number.
type view struct {
	naming  naming
	blocks  policy.Blocks
	matched []int32
}

// question does the slow work of a pick, with no lock held.
func (p *Placer) question(g *group, r *Request, places []place) *question {
	if !g.readsPrompt || g.needsChoice && len(g.among(nil)) == 1 {
		return &question{prompt: &prompt{}}
	}
	q := &question{prompt: r.prompt()}
	tokenizes := g.tokenizer != unused && !g.caches
	for i := 0; g.caches && i < len(places); i++ {
		if n := places[i].cache.naming(); q.view(n) == nil {
			q.views, tokenizes = append(q.views, view{naming: n}), tokenizes || n != byText
		}
	}
	if tokenizes {
		q.prompt.tokenize(p.language.Load(), r)
	}
	q.size, q.PromptTokens, q.Conversation = q.prompt.tokens(), q.prompt.tokens(), r.Conversation
	for i := range q.views {
		v := &q.views[i]
		v.blocks = q.prompt.blocks(v.naming, &p.adapters)
		v.matched, q.Blocks = p.atlas.match(v.blocks.Hashes), q.views[0].blocks
	}
	switch g.policy.(type) {
	case *policy.LoadBalancing:
		q.size = q.prompt.length()
	case *policy.CacheBlocks:
		q.Opening = q.prompt.opening()
	case *policy.Conversation:
		q.Trail = q.prompt.trail(g.servers.Router)
	}
	return q
}

func (q *question) view(n naming) *view {
	for i := range q.views {
		if q.views[i].naming == n {
			return &q.views[i]
		}
	}
	return nil
}

// viewOf returns nil if caches play no part, or this one's naming has just changed.
func (q *question) viewOf(p *place) *view {
	if len(q.views) == 0 {
		return nil
	}
	return q.view(p.cache.naming())
}

// weighCache says how much of the prompt a place has, and will have.
func (q *question) weighCache(p *place, c *policy.Candidate) {
	c.CachedBlocks, c.CachedTokens, c.MissingTokens = 0, 0, q.PromptTokens
	v := q.viewOf(p)
	if v == nil {
		return
	}
	cached := int(v.matched[p.cache.number])
	coming := v.blocks.Tokens(min(max(cached, p.seat.coming), len(v.blocks.Hashes)))
	if c.MissingTokens -= coming; v.naming == byText { // no event will tell of a call's blocks before it ends
		c.CachedBlocks, c.CachedTokens = coming/defaultBlockSize, coming
	} else {
		c.CachedBlocks, c.CachedTokens = cached, v.blocks.Tokens(cached)
	}
}

// charactersPerSkip is what each of hash_skip_count takes off a text, as in TensorRT-LLM.
const charactersPerSkip = 5

// trail goes by text, if there is any, even when the ids happen to be known. So the
// turns of a conversation are hashed alike, whichever flow each of them took.
func (p *prompt) trail(c config.Router) policy.Trail {
	p.readIDs()
	content, skip := p.ids, c.HashSkipCount
	if p.ids == nil || !c.UseTokenIDs && !p.sentIDs {
		text := p.plainText()
		content, skip = []rune(text[:min(len(text), maxTextBytes)]), min(skip, maxTextBytes)*charactersPerSkip
	}
	return policy.NewTrail(content[min(skip, len(content)):], c.TokensPerBlock, p.salt)
}
