// Package blockhash has the names by which routers know a block of KV: TensorRT-LLM's
// v1_block_key, and a running hash for other engines. Both are easy to collide on purpose,
// so they only steer requests. A worker's own cache goes by a cryptographic hash.
package blockhash

import (
	"crypto/sha256"
	"encoding/binary"
)

// Algorithm is the hash's name in KV events and /server_info.
const Algorithm = "v1_block_key"

// Block hashes one block. The first of a prompt has parent 0, and only there does
// the request's cache_salt count; an empty one is none.
func Block(parent uint64, tokens []int32, salt string) uint64 {
	state := uint64(len(tokens)) ^ parent*0xBF58476D1CE4E5B9
	if parent == 0 && salt != "" {
		sum := sha256.Sum256([]byte(salt))
		state = fold(state, mix64(binary.LittleEndian.Uint64(sum[:])))
	}
	for _, token := range tokens {
		state = fold(state, uint64(mix32(uint32(token))))
	}
	return state
}

// Prompt hashes the blocks of a prompt that a cache could supply: all but its
// last token, with a short final block if need be.
func Prompt(prompt []int32, tokensPerBlock int, salt string) []uint64 {
	rest := prompt[:max(len(prompt)-1, 0)]
	hashes := make([]uint64, 0, len(rest)/tokensPerBlock+1)
	for parent := uint64(0); len(rest) > 0; {
		length := min(tokensPerBlock, len(rest))
		parent = Block(parent, rest[:length], salt)
		hashes, rest = append(hashes, parent), rest[length:]
	}
	return hashes
}

func fold(state, value uint64) uint64 { return state ^ (value + state<<6 + state>>2) }

func mix32(x uint32) uint32 {
	x = (x ^ x>>16) * 0x45D9F3B
	x = (x ^ x>>16) * 0x45D9F3B
	return (x ^ x>>16) + 0x9E3779B9
}

func mix64(x uint64) uint64 {
	x = (x ^ x>>30) * 0xBF58476D1CE4E5B9
	x = (x ^ x>>27) * 0x94D049BB133111EB
	return (x ^ x>>31) + 0x9E3779B9
}
