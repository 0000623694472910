package kvevents

import (
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"baton/internal/blockhash"
	"baton/internal/testevents"
)

// books is a ledger, and the set that its changes make.
type books struct {
	*Ledger
	set map[uint64]bool
}

func newBooks(blockSize int) *books { return &books{NewLedger(blockSize), map[uint64]bool{}} }

func (b *books) apply(events []Event) {
	for i := range events {
		change := b.Apply(&events[i])
		if change.Cleared {
			clear(b.set)
		}
		for _, hash := range change.Stored {
			b.set[hash] = true
		}
		for _, hash := range change.Removed {
			delete(b.set, hash)
		}
	}
}

func (b *books) take(t *testing.T, events ...any) *books {
	t.Helper()
	decoded, err := Decode(testevents.Batch(events...))
	if err != nil {
		t.Fatal(err)
	}
	b.apply(decoded)
	return b
}

// cached is how many of a prompt's first tokens the set has.
func (b *books) cached(prompt []int32, adapter, salt string) (tokens int) {
	for _, hash := range blockhash.Running(blockhash.Start(adapter, salt), prompt, b.Stride()) {
		if !b.set[hash] {
			break
		}
		tokens += b.Stride()
	}
	return tokens
}

func (b *books) expect(t *testing.T, adapter, salt string, want int) {
	t.Helper()
	if got := b.cached(prompt, adapter, salt); got != want {
		t.Errorf("%d tokens are cached under adapter %q and salt %q, want %d", got, adapter, salt, want)
	}
}

var prompt = func() (ids []int32) {
	for i := range int32(64) {
		ids = append(ids, 1000*i)
	}
	return ids
}()

func with(e, more testevents.Event) testevents.Event {
	maps.Copy(e, more)
	return e
}

func whole() testevents.Event { return testevents.Stored(1, nil, 16, prompt) }

func TestEveryEncodingNamesBlocksAlike(t *testing.T) {
	var pairs [][]int32
	for _, id := range prompt {
		pairs = append(pairs, []int32{id, 7})
	}
	hashes := testevents.Hashes(1, 4)
	for name, c := range map[string]struct {
		event         any
		adapter, salt string
	}{
		"map":             {whole(), "", ""},
		"shortest array":  {[]any{"BlockStored", hashes, nil, prompt, 16, nil}, "", ""},
		"longer array":    {[]any{"BlockStored", hashes, nil, prompt, 16, 1, "GPU", "sql", [][]any{{"sql", "pepper"}, {"sql"}}, 0, "full_attention", nil, "LOCAL"}, "sql", "pepper"},
		"vLLM's salt":     {with(whole(), testevents.Event{"extra_keys": []any{[]any{"pepper"}, nil}}), "", "pepper"},
		"SGLang's salt":   {with(whole(), testevents.Event{"cache_salt": "pepper", "session_id": "s"}), "", "pepper"},
		"SGLang's array":  {[]any{"BlockStored", hashes, nil, prompt, 16, nil, "GPU", map[string]any{"cache_salt": "pepper"}}, "", "pepper"},
		"pairs of tokens": {with(whole(), testevents.Event{"token_ids": pairs}), "", ""},
		"all hashes":      {with(whole(), testevents.Event{"block_hashes": []any{uint64(math.MaxUint64), int64(math.MinInt64), []byte("digest"), 5}}), "", ""},
	} {
		t.Run(name, func(t *testing.T) {
			b := newBooks(0).take(t, c.event, testevents.Event{"type": "OfALaterRelease", "block_hashes": "other"}, []any{"Likewise", 1})
			b.expect(t, c.adapter, c.salt, 64)
			b.expect(t, c.adapter, c.salt+"other", 0)
			b.expect(t, c.adapter+"other", c.salt, 0)
			b.take(t, []any{"AllBlocksCleared"}).expect(t, c.adapter, c.salt, 0)
		})
	}
}

func TestBlocksWithMoreThanTokensMatchNoPrompt(t *testing.T) {
	newBooks(16).take(t, with(whole(), testevents.Event{"extra_keys": []any{nil, []any{[]any{"image", 3}}, nil, nil}})).expect(t, "", "", 16)
	newBooks(16).take(t, with(whole(), testevents.Event{"lora_id": 3})).expect(t, "", "", 0)
}

func TestABlockStaysUntilItsLastCopyGoes(t *testing.T) {
	offloaded := testevents.Event{"medium": "CPU", "token_ids": []int{}, "block_size": 0}
	b := newBooks(16).take(t, whole(), whole(), testevents.Removed(1, 4), with(testevents.Removed(1, 4), offloaded))
	b.expect(t, "", "", 64)
	b.take(t, with(testevents.Stored(1, nil, 32, prompt), offloaded), []any{"BlockRemoved", testevents.Hashes(1, 4)}).expect(t, "", "", 32)
	if b.take(t, with(testevents.Removed(1, 2), offloaded)); len(b.set)+len(b.blocks) > 0 {
		t.Errorf("%d hashes and %d blocks are left", len(b.set), len(b.blocks))
	}
}

func TestOnlyLayersThatKeepWholePromptsCount(t *testing.T) {
	window, full := testevents.Event{"group_idx": 0, "kv_cache_spec_kind": "sliding_window"}, testevents.Event{"group_idx": 1, "kv_cache_spec_kind": "mla_attention"}
	b := newBooks(16).take(t, with(whole(), window))
	b.expect(t, "", "", 64) // for want of any other
	b.take(t, with(whole(), full), with(whole(), window), with(testevents.Removed(1, 4), window)).expect(t, "", "", 64)
	b.take(t, with(testevents.Removed(4, 1), full)).expect(t, "", "", 48)
}

func TestEventsOverruleTheBlockSize(t *testing.T) {
	b := newBooks(128).take(t, testevents.Stored(1, nil, 32, prompt), testevents.Stored(3, 2, 5, prompt[:5]))
	if b.expect(t, "", "", 64); b.Stride() != 32 {
		t.Errorf("the stride is %d", b.Stride())
	}
}

func TestABlockOfUnknownParentIsFoundInAPrompt(t *testing.T) {
	for blockSize, from := range map[int]int{16: 32, 1: 21} {
		b, sent := newBooks(blockSize), blockhash.Running(blockhash.Start("", ""), prompt, 16)
		b.Locate = func(tokens []int32, stride int) (uint64, int, bool) {
			strides, found := blockhash.Find(sent, stride, tokens)
			return sent[max(strides-1, 0)], strides, found
		}
		b.take(t, testevents.Stored(100, 99, blockSize, prompt[from:]), testevents.Stored(300, 299, blockSize, make([]int32, 32)))
		if got := slices.Sorted(maps.Keys(b.set)); !slices.Equal(got, slices.Sorted(slices.Values(sent[2:]))) {
			t.Errorf("blocks of %d: has %x of %x", blockSize, got, sent)
		}
	}
}

// The model is a set of prefixes, cut into blocks of any size, stored in pieces and evicted from the leaves.
func TestLedgerFollowsATreeOfPrefixes(t *testing.T) {
	for _, size := range []int{1, 3, 16, 20} {
		random, b := rand.New(rand.NewPCG(uint64(size), 0)), newBooks(size)
		prompts, blocks := make([][]int32, 8), make([]int, 8) // the prompts share nothing
		for i := range prompts {
			for range 120 {
				prompts[i] = append(prompts[i], random.Int32())
			}
		}
		for range 200 {
			i := random.IntN(len(prompts))
			had, has := blocks[i], random.IntN(120/size+1)
			var parent any
			if had > 0 {
				parent = 1000*i + had - 1
			}
			if blocks[i] = has; has > had {
				b.take(t, testevents.Stored(1000*i+had, parent, size, prompts[i][had*size:has*size]))
			} else {
				b.take(t, testevents.Removed(1000*i+has, had-has))
			}
			if got, want := b.cached(prompts[i], "", ""), has*size/b.Stride()*b.Stride(); got != want {
				t.Fatalf("blocks of %d: %d tokens are cached, want %d", size, got, want)
			}
		}
	}
}

func TestUnknownEventsTakeNoRoom(t *testing.T) {
	if events, err := Decode(testevents.Batch([]any{"x"}, []any{"AllBlocksCleared"}, testevents.Event{"type": "y"})); len(events) != 1 || err != nil {
		t.Errorf("got %v, %v", events, err)
	}
}

func TestDecodeNamesWhatIsWrong(t *testing.T) {
	for want, payload := range map[string][]byte{
		"not a MessagePack array":  []byte("{}"),
		"event 1: token_ids":       testevents.Batch(whole(), with(whole(), testevents.Event{"token_ids": "abc"})),
		"event 0: it has no type":  testevents.Batch(testevents.Event{"block_hashes": []int{1}}),
		"it has no block_hashes":   testevents.Batch([]any{"BlockRemoved"}),
		"too few bytes":            testevents.Batch([]any{"BlockRemoved", testevents.Hashes(1000, 9)})[:30],
		"event 0: block_hashes: m": []byte("\x92\x00\x91\x92\xacBlockRemoved\xdd\xff\xff\xff\xff"),
	} {
		if _, err := Decode(payload); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func FuzzDecode(f *testing.F) {
	f.Add(testevents.Batch(with(testevents.Stored(1, nil, 2, prompt[:16]), testevents.Event{"extra_keys": [][]string{{"salt"}}}), testevents.Removed(8, 1)))
	f.Add(testevents.Batch([]any{"BlockStored", []int{1}, 4, [][]int{{1, 2}}, 1, nil, "GPU", map[string]any{"cache_salt": "s"}}))
	f.Fuzz(func(t *testing.T, payload []byte) {
		events, _ := Decode(payload)
		b := newBooks(0)
		if b.apply(events); len(b.set) > len(b.blocks) {
			t.Errorf("%d hashes for %d blocks", len(b.set), len(b.blocks))
		}
	})
}
