package cpu

import (
	"bytes"
	"hash/crc32"
	"testing"

	"baton/internal/device"
	"baton/internal/device/cpu/kernel"
)

// Whole tiles take another path than single tokens, so each is held to the other.
func TestTilesAndRangesOfHeadsMatchTheWireFormOfSingleTokens(t *testing.T) {
	eachCache(t, func(t *testing.T, r cacheRig) {
		for _, tokensPerBlock := range []int{2, 8, 16, 32, 64} {
			const tokens, heads = 128, 3
			layout := device.CacheLayout{Layers: 1, Heads: heads, HeadSize: 24, TokensPerBlock: tokensPerBlock, Type: r.kvType}
			cache, headBytes := must(r.NewCache(layout, tokens/tokensPerBlock)), layout.WireBytesPerToken()/heads
			var blocks []int32
			for _, block := range r.random.Perm(tokens / tokensPerBlock) {
				blocks = append(blocks, int32(block))
			}
			want := kernel.View[byte](r.normal(tokens*heads*headBytes/4, 1))
			r.WriteKV(cache, device.CacheRange{To: tokens, Blocks: blocks}, want)

			lastTwo := device.CacheRange{From: 3, To: tokens, Blocks: blocks, FirstHead: 1, Heads: 2}
			got, single := make([]byte, (tokens-3)*2*headBytes), make([]byte, heads*headBytes)
			if r.ReadKV(got, cache, lastTwo) != crc32.Checksum(got, castagnoli) {
				t.Error("ReadKV's checksum is wrong")
			}
			for token := 3; token < tokens; token++ {
				r.ReadKV(single, cache, device.CacheRange{From: token, To: token + 1, Blocks: blocks})
				if !bytes.HasPrefix(want[token*len(single):], single) || !bytes.HasPrefix(got[(token-3)*2*headBytes:], single[headBytes:]) {
					t.Fatalf("blocks of %d: token %d differs", tokensPerBlock, token)
				}
			}
		}
	})
}
