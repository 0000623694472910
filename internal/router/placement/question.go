package placement

import (
	"baton/internal/config"
	"baton/internal/router/policy"
)

// question is a request as one role's policy sees it.
type question struct {
	policy.Request
	prompt *prompt
	size   int // the load that it will be, for policies that weigh prompts
}

// question does the slow work of a pick, with no lock held.
func (g *group) question(r *Request, l *language) *question {
	if !g.readsPrompt {
		return &question{prompt: &prompt{}}
	}
	p := r.prompt()
	if g.tokenizer != unused {
		p.tokenize(l, r)
	}
	q := &question{prompt: p, size: p.tokens(), Request: policy.Request{PromptTokens: p.tokens(), Conversation: r.Conversation}}
	switch g.policy.(type) {
	case *policy.LoadBalancing:
		q.size = p.length()
	case *policy.CacheBlocks:
		q.Opening = p.opening()
	case *policy.Conversation:
		q.Trail = p.trail(g.servers.Router)
	}
	return q
}

// charactersPerSkip is what each of hash_skip_count takes off a text, as in TensorRT-LLM.
const charactersPerSkip = 5

// trail goes by text, if there is any, even when the ids happen to be known. So the
// turns of a conversation are hashed alike, whichever flow each of them took.
func (p *prompt) trail(c config.Router) policy.Trail {
	content, skip := p.ids, c.HashSkipCount
	if p.ids == nil || !c.UseTokenIDs && !p.sentIDs {
		text := p.plainText()
		content, skip = []rune(text[:min(len(text), maxTextBytes)]), min(skip, maxTextBytes)*charactersPerSkip
	}
	return policy.NewTrail(content[min(skip, len(content)):], c.TokensPerBlock, p.salt)
}
