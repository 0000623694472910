package placement

import (
	"slices"

	"github.com/cespare/xxhash/v2"

	"baton/internal/blockhash"
	"baton/internal/router/policy"
)

// openingTokens and openingMessages are what tells one chat from another.
const openingTokens, openingMessages = 256, 2

// opening names a chat by how it starts.
func (p *prompt) opening() uint64 {
	if !p.chat {
		return 0
	}
	sum, seen := xxhash.New(), 0
	for _, message := range p.body.Get("messages").ForEach {
		_, _ = sum.WriteString(message.Get("content").Raw) // it cannot fail
		if seen++; seen == openingMessages {
			break
		}
	}
	return sum.Sum64() ^ blockhash.Block(0, p.ids[:min(len(p.ids), openingTokens)], p.salt)
}

// blocks hashes the prompt once for each naming among the workers.
func (p *prompt) blocks(n naming, known *adapters) (b policy.Blocks) {
	if i := slices.IndexFunc(p.hashed, func(v view) bool { return v.naming == n }); i >= 0 {
		return p.hashed[i].blocks
	}
	switch model := p.body.Get("model").Str; n.method() {
	case byBlockKey:
		b = policy.NewBlocks(p.ids, n.size(), p.salt)
	case byRunningHash:
		b = policy.NewRunningBlocks(p.ids, n.size(), blockhash.Start(known.named(model), p.salt))
	default:
		b = policy.NewTextBlocks(blockhash.Start(model, p.salt), p.tokens(), p.parts()...)
	}
	p.hashed = append(p.hashed, view{naming: n, blocks: b})
	return b
}
