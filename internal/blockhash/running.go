package blockhash

import "github.com/cespare/xxhash/v2"

// A running hash names a prefix of tokens however it was cut into blocks. It is for engines
// whose own hashes cannot be reproduced, and whose blocks may be as short as one token.
// It is a polynomial in base, modulo 2^64.
const (
	base  = 0x9E3779B97F4A7C15
	base2 = base * base % (1 << 64)
	base3 = base2 * base % (1 << 64)
	base4 = base3 * base % (1 << 64)
)

// Start is the running hash of no tokens, under a LoRA adapter and a cache salt. Either may be empty.
func Start(adapter, salt string) uint64 {
	return mix64(xxhash.Sum64String(adapter)) ^ xxhash.Sum64String(salt)
}

// Extend returns the running hash after some more tokens.
func Extend(hash uint64, tokens []int32) uint64 {
	for ; len(tokens) >= 4; tokens = tokens[4:] { // so that only one product in four waits for the last
		hash = hash*base4 + (uint64(tokens[0])*base3 + uint64(tokens[1])*base2 + uint64(tokens[2])*base + uint64(tokens[3]))
	}
	for _, token := range tokens {
		hash = hash*base + uint64(token)
	}
	return hash
}

// Running returns the running hash at the end of each full block of tokens.
func Running(hash uint64, tokens []int32, size int) []uint64 {
	hashes := make([]uint64, len(tokens)/size)
	for i := range hashes {
		hash = Extend(hash, tokens[i*size:][:size])
		hashes[i] = hash
	}
	return hashes
}

// Find returns after how many blocks, one at least, a prompt goes on with tokens, for as
// far as both last. It knows the prompt only by what Running made of it.
func Find(hashes []uint64, size int, tokens []int32) (blocks int, found bool) {
	if len(tokens) < size {
		return 0, false
	}
	offset := Extend(0, tokens[:size])
	factor := Extend(1, tokens[:size]) - offset
	for blocks = 1; blocks < len(hashes); blocks++ {
		if hashes[blocks] == hashes[blocks-1]*factor+offset {
			length := min(len(tokens)/size, len(hashes)-blocks)
			if Extend(hashes[blocks-1], tokens[:length*size]) == hashes[blocks+length-1] {
				return blocks, true
			}
		}
	}
	return 0, false
}
