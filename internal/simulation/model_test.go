package simulation

import (
	"slices"

	"baton/internal/device"
)

const (
	vocabulary = 6
	endToken   = 5
)

// weights is a simulated model. A position's KV follows from its token and from the KV that
// is found before it, so a block that is stale, foreign or freed early changes the answer.
type weights uint64

func mix(a, b uint64) uint64 {
	x := (a ^ b + 1) * 0x9E3779B97F4A7C15
	return x ^ x>>29
}

func (m weights) kv(attended uint64, token int32) uint64 {
	return mix(mix(uint64(m), attended), uint64(token))
}

func sample(attended uint64, how device.Sampling) device.Token {
	id := int32(mix(mix(attended, how.Seed), uint64(how.Choice)) >> 8 % vocabulary)
	if slices.Contains(how.Banned, id) {
		id = 0
	}
	return device.Token{Candidate: device.Candidate{ID: id}}
}

// order is what a client asks for.
type order struct {
	prompt               []int32
	choices              int
	minTokens, maxTokens int
	endTokens            []int32
	seed                 uint64
	salt                 string
	priority             float64
	poisonous            bool // it crashes every worker that takes it
}

// answer is the reference: one choice, with no cache, batch or worker.
func (m weights) answer(o *order, choice int) (tokens []int32) {
	var attended uint64
	for _, token := range o.prompt {
		attended = mix(attended, m.kv(attended, token))
	}
	for !o.ends(tokens) {
		how := device.Sampling{Seed: o.seed, Choice: choice}
		if len(tokens) < o.minTokens {
			how.Banned = o.endTokens
		}
		token := sample(attended, how).ID
		tokens, attended = append(tokens, token), mix(attended, m.kv(attended, token))
	}
	return tokens
}

func (o *order) ends(tokens []int32) bool {
	return len(tokens) >= o.maxTokens || len(tokens) > 0 && slices.Contains(o.endTokens, tokens[len(tokens)-1])
}
