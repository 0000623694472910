package cpu

import (
	"bytes"
	"testing"

	"baton/internal/device"
	"baton/internal/device/cpu/kernel"
)

func (s *sequence) within(size int, chunked bool) *sequence {
	s.window = device.Window{Size: size, Chunked: chunked}
	return s
}

// asLatent also makes the rest of each key much larger than its value, as real models do.
func (s *sequence) asLatent(size int) *sequence {
	s.latent, s.v = size, s.k
	for i := range s.k {
		if i%s.size >= size {
			s.k[i] *= 4
		}
	}
	clear(s.k[s.size:][:size])
	return s
}

func (r cacheRig) withSinks(s *sequence) *sequence {
	s.sinks = r.normal(s.heads*s.group, 4)
	s.sinks[0] = 200
	return s
}

// kinds has windows that are shorter than a tile, cross spans and skip them, and latents of even and odd sizes.
func (r cacheRig) kinds() []*sequence {
	kinds := []*sequence{
		r.withSinks(r.sequence(1, 2, 16, spanLength+60).within(24, false)),
		r.sequence(1, 3, 21, 50).asLatent(13),
		r.sequence(1, 1, 16, spanLength+40).within(45, true),
		r.sequence(2, 1, 8, 40).within(1, false),
		r.sequence(1, 2, 48, spanLength+20).asLatent(32),
		r.sequence(1, 1, 16, 2*spanLength+70).within(spanLength+9, false),
		r.sequence(1, 2, 16, 2*spanLength+9).within(spanLength, true),
		r.sequence(1, 4, 576, 35).asLatent(512),
	}
	if !r.Info().Tuned {
		return kinds[:effort(2, 4)]
	}
	return kinds[:effort(3, len(kinds))]
}

// The tables of these steps lack every block that the window has passed.
func TestWindowsSinksAndLatentsMatchTheirDefinitionInAnyChunksAndBlocks(t *testing.T) {
	eachCache(t, func(t *testing.T, r cacheRig) {
		single := newRig(t, r.Info().Kernels, 1)
		for _, s := range r.kinds() {
			want := single.page(s, 32).step(0, s.length)
			width := len(want) / s.length
			for position := s.length - 1; position >= 0; position -= r.between(1, 30) {
				head := r.random.IntN(s.heads * s.group)
				defined := s.definition(position, head)
				for i, value := range defined {
					if got := want[position*width+head*len(defined)+i]; !near(got, value, 1e-4) {
						t.Fatalf("%v: position %d head %d value %d is %g, want %g", s, position, head, i, got, value)
					}
				}
			}
			for _, tokensPerBlock := range []int{4, 32, 2 * spanLength, 16}[:effort(2, 4)] {
				p := r.page(s, tokensPerBlock)
				r.checkInChunks(t, p, tokensPerBlock, 60, want)
			}
		}
	})
}

func TestAttendNeverMultipliesWhatAWindowHasPassed(t *testing.T) {
	eachCache(t, func(t *testing.T, r cacheRig) {
		const spoiled, window = 11, 5
		s := r.sequence(1, 1, 16, 60).within(window, false)
		want := r.page(s, 32).step(0, s.length)[(spoiled+window-1)*s.size:]
		for i := range spoiled * s.size {
			s.k[i], s.v[i] = 1e30, nan
		}
		for _, rows := range []int{fewQueries, s.length} {
			got := r.page(s, 32).step(0, rows)[(spoiled+window-1)*s.size:]
			sameBits(t, "after a spoiled token", got, want[:len(got)])
		}
	})
}

func TestALatentIsStoredAndSentOnce(t *testing.T) {
	eachCache(t, func(t *testing.T, r cacheRig) {
		s := r.sequence(1, 2, 48, 41).asLatent(32)
		sender, receiver := r.page(s, 4), r.page(s, 32)
		perToken := map[device.KVType]int{device.KVBF16: 2 * 48, device.KVInt8: 48 + 8}[r.kvType]
		if got := r.BlockBytes(sender.cache.Layout); got != int64(2*4*perToken) {
			t.Errorf("a block of 2 layers and 4 tokens takes %d bytes", got)
		}
		sender.store(0, 40)
		wire := make([]byte, 40*perToken)
		sum := r.ReadKV(wire, sender.cache, device.CacheRange{Layer: testLayer, To: 40, Blocks: sender.blocks})
		if r.WriteKV(receiver.cache, device.CacheRange{Layer: testLayer, To: 40, Blocks: receiver.blocks}, wire) != sum {
			t.Error("the checksums differ")
		}
		sameBits(t, "after a hand-over", receiver.step(40, 41), sender.step(40, 41))

		rounded := make([]uint16, 40*s.size)
		kernel.Portable.Round(rounded, s.k[:len(rounded)])
		if r.kvType == device.KVBF16 && !bytes.Equal(wire, kernel.View[byte](rounded)) {
			t.Error("the wire form is not the latents, one after the other")
		}
	})
}
