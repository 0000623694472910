package policy

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"testing"
)

// chain is the hashes of a prompt in a tree that forks in two after every block.
func chain(path, length int) (hashes []uint64) {
	for depth := 1; depth <= length; depth++ {
		hashes = append(hashes, uint64(depth<<32|path&(1<<depth-1)))
	}
	return hashes
}

func TestDirectoryAgreesWithEachIndex(t *testing.T) {
	const caches = 200
	random, indexes := rand.New(rand.NewPCG(1, 0)), make([]*Index, caches)
	var d Directory
	for i := range indexes {
		indexes[i] = NewIndex()
	}
	for step := range 3000 {
		i, hashes := random.IntN(caches), chain(random.Int(), 8)
		x, some := indexes[i], hashes[random.IntN(3):3+random.IntN(6)]
		[]func([]uint64){x.Store, x.Store, x.Remove, x.Replace, func(h []uint64) { x.Guess(h) }, func([]uint64) { x.Age() }}[random.IntN(6)](some)
		d.Apply(i, x.Changes())
		matched := make([]int32, caches)
		d.Match(hashes, matched)
		for i := step % 10; i < caches; i += 10 {
			want := slices.IndexFunc(append(hashes, 0), func(hash uint64) bool {
				return !slices.ContainsFunc([]hashSet{indexes[i].reported, indexes[i].young, indexes[i].old}, func(s hashSet) bool { _, has := s[hash]; return has })
			})
			if int(matched[i]) != want {
				t.Fatalf("step %d: cache %d matches %d blocks, want %d", step, i, matched[i], want)
			}
		}
	}
	for i, x := range indexes {
		x.Replace(nil)
		d.Apply(i, x.Changes())
	}
	if len(d.holders) > 0 || len(d.unused) != len(d.crowds) {
		t.Errorf("%d blocks and %d sets are left", len(d.holders), len(d.crowds)-len(d.unused))
	}
}

func TestDirectoryFindsEachCachesLengthOfALongPrompt(t *testing.T) {
	var d Directory
	hashes, want := chain(0, 10*leap), make([]int32, 130)
	for cache, length := range map[int]int{0: 1, 3: leap, 4: leap + 1, 63: leap + 2, 64: 5*leap + 1, 65: 10*leap - 1, 129: 10 * leap} {
		x := NewIndex()
		x.Store(hashes[:length])
		d.Apply(cache, x.Changes())
		want[cache] = int32(length)
	}
	got := make([]int32, len(want))
	if d.Match(hashes, got); !slices.Equal(got, want) {
		t.Errorf("matched %v, want %v", got, want)
	}
}

func TestKinFindsTheNearestAmongMany(t *testing.T) {
	random, prompts := rand.New(rand.NewPCG(2, 0)), make([]Blocks, 500)
	var k Kin[int]
	for i := range prompts {
		prompts[i].Hashes = chain(random.Int(), 1+random.IntN(20))
		k.Add(prompts[i], i)
	}
	for range 50 {
		prompt, best := Blocks{Hashes: chain(random.Int(), 20)}, 0
		for _, other := range prompts {
			best = max(best, prompt.Shared(other))
		}
		found, nearest := map[int]bool{}, 0
		for i, shared := range k.Nearest(prompt) {
			if found[i] || shared != prompt.Shared(prompts[i]) {
				t.Fatalf("prompt %d comes twice, or does not share %d blocks", i, shared)
			}
			found[i], nearest = true, max(nearest, shared)
		}
		if len(found) != maxKin || 2*nearest <= best {
			t.Errorf("the best of %d shares %d blocks, and the best of all %d", len(found), nearest, best)
		}
	}
	for i, prompt := range prompts {
		k.Remove(prompt, i)
	}
	if len(k.under) > 0 {
		t.Errorf("%d lists are left", len(k.under))
	}
}

func TestTextIsMatchedCloselyWithFewBlocks(t *testing.T) {
	text := bytes.Repeat([]byte("word "), 80_000)
	all := NewTextBlocks(0, len(text), text)
	if len(all.Hashes) > 200 || all.Shared(NewTextBlocks(1, len(text), text)) != 0 {
		t.Errorf("%d blocks, or the start does not count", len(all.Hashes))
	}
	for _, length := range []int{0, 63, 64, 1000, 5000, 70_001, len(text)} {
		other := NewTextBlocks(0, 1, text[:length/3], nil, text[length/3:length], []byte("another end"))
		if got := all.Tokens(all.Shared(other)); got > length || got < length-min(max(length/8, 64), 4096)-1 {
			t.Errorf("%d of %d bytes match", got, length)
		}
	}
}
