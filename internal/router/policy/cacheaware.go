package policy

import "cmp"

// CacheShare is TensorRT-LLM's first kv_cache_aware rule: the share of the prompt
// that a worker has, less the share of its batch that is taken.
type CacheShare struct {
	MaxBatchSize int
	// UseTokens gives a tie to the worker whose live prompts are shortest.
	UseTokens bool

	turn rotation
}

// Choose implements Policy.
func (p *CacheShare) Choose(r *Request, candidates []Candidate) int {
	reusable := max(r.PromptTokens-1, 1) // the last token is always computed
	return p.turn.best(candidates, byScore(p.UseTokens, func(c *Candidate) float64 {
		// Both shares times both denominators, so that equal scores tie exactly.
		return float64(c.CachedTokens*p.MaxBatchSize - c.Requests*reusable)
	}))
}

// maxOpenings is how many chats CacheBlocks remembers, as in TensorRT-LLM.
const maxOpenings = 50000

// CacheBlocks is TensorRT-LLM's later kv_cache_aware rule: the blocks that a worker
// has, less LoadWeight for each live call. A chat stays where it began.
type CacheBlocks struct {
	MaxBatchSize int
	LoadWeight   float64
	// LoadCap is the share of MaxBatchSize at which a worker is left out, unless all are.
	LoadCap float64
	// UseTokens gives a tie to the worker whose live prompts are shortest.
	UseTokens bool

	turn  rotation
	homes recent[uint64, string] // from a chat's opening to its worker
	open  []Candidate            // kept for its room
}

// Choose implements Policy.
func (p *CacheBlocks) Choose(r *Request, candidates []Candidate) int {
	p.open = p.open[:0]
	for i := range candidates {
		if float64(candidates[i].Requests)/float64(p.MaxBatchSize) < p.LoadCap {
			p.open = append(p.open, candidates[i])
		}
	}
	open := p.open
	if len(open) == 0 {
		open = candidates
	}
	home, _ := p.homes.get(r.Opening)
	if find(open, home) < 0 {
		home = open[p.turn.best(open, byScore(p.UseTokens, p.score))].Address
	}
	if r.Opening != 0 {
		p.homes.put(r.Opening, home)
		if p.homes.len() > maxOpenings {
			p.homes.dropOldest()
		}
	}
	return find(candidates, home)
}

func (p *CacheBlocks) score(c *Candidate) float64 {
	return float64(c.CachedBlocks) - float64(p.LoadWeight*float64(c.Requests))
}

// byScore puts the highest score first.
func byScore(useTokens bool, score func(*Candidate) float64) func(a, b *Candidate) int {
	return func(a, b *Candidate) int {
		order := cmp.Compare(score(b), score(a))
		if order == 0 && useTokens {
			return bySize(a, b)
		}
		return order
	}
}

// find returns the index of the candidate at an address, or -1.
func find(candidates []Candidate, address string) int {
	for i := range candidates {
		if candidates[i].Address == address {
			return i
		}
	}
	return -1
}
