package engine

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"baton/internal/device"
	"baton/internal/model"
	"baton/internal/testmodel"
)

// wide is a window that narrows nothing.
const wide = 1 << 30

// windowed has five layers in three cache groups: one full, and two with a window of 13.
func windowed(t *testing.T) setup {
	return setup{dir: testmodel.EightHeads(t, 2), windows: []int{13, wide, 13, wide, 13}}
}

func TestWindowsLetALongPromptIntoASmallCache(t *testing.T) {
	base, r := windowed(t), request(1, 400, 20)
	small := func(o *Options) { o.TokensPerBlock, o.MaxCacheTokens, o.MaxNumTokens = 4, 160, 16 }
	n := base.with(small).start(t)
	// Of 3 times 40 blocks, each window takes 8: for 16 rows, the 12 positions before them, and their offset.
	if n.Limits().CacheTokens != (120-2*8)*4 {
		t.Errorf("the cache takes %d tokens", n.Limits().CacheTokens)
	}
	var refusal *RequestError
	if _, err := n.Submit(r); !errors.As(err, &refusal) || !refusal.TooLong {
		t.Errorf("419 tokens of KV got %v", err)
	}
	r.MaxTokens = 17
	want := base.start(t).answer(t, r)
	expectSame(t, "in a small cache", n.answer(t, r), want)
	if full := (setup{dir: base.dir}).start(t).answer(t, r); slices.Equal(full, want) {
		t.Error("the windows change nothing")
	}

	base.windows = []int{13}
	onlyWindows := base.with(small).start(t)
	expectSame(t, "with windows alone", onlyWindows.answer(t, r), base.start(t).answer(t, r))
	if n.KVEventWindow() != n.Limits().MaxSeqLen || onlyWindows.KVEventWindow() != 13 {
		t.Errorf("the events are of windows %d and %d", n.KVEventWindow(), onlyWindows.KVEventWindow())
	}
	expectClean(t, n, onlyWindows)
}

func TestWindowsMoveOnlyWhatTheNextTokenSees(t *testing.T) {
	const tokenBytes = 2 * 2 * 8 * 2 // heads, key and value, head size, BF16
	for _, c := range []struct {
		windows             []int
		first, continuation int // tokens of single layers
	}{
		{windowed(t).windows, 2*70 + 3*12, 2*(100-72) + 3*12},
		{[]int{13}, 5 * 12, 5 * 12},
		{[]int{40}, 5 * 39, 5 * (100 - 72)},
	} {
		base := setup{dir: testmodel.EightHeads(t, 2), windows: c.windows}
		reference := base.start(t)
		context := base.split(model.Layout{Tensor: 1, Pipeline: 2}).with(func(o *Options) { o.TokensPerBlock, o.MaxNumTokens = 4, 5 }).start(t)
		generation := base.with(func(o *Options) { o.TokensPerBlock = 8 }).start(t)
		for seed, early := range []bool{false, true} {
			handOver := func(r Request, tokens int) []int32 {
				what, before, want := fmt.Sprintf("windows %v, generation first %v", c.windows, early), generation.Stats().ReceivedBytes, reference.answer(t, r)
				if early {
					expectSame(t, what, generationFirst(t, context, generation, r), want)
				} else {
					expectSame(t, what, generation.answer(t, context.hold(t, r)), want)
				}
				if moved := generation.Stats().ReceivedBytes - before; moved != int64(tokens*tokenBytes) {
					t.Errorf("%s: %d bytes moved for %d tokens, want %d", what, moved, len(r.Prompt), tokens*tokenBytes)
				}
				return slices.Concat(r.Prompt, ids(want))
			}
			r := request(uint64(seed), 70, 5)
			r.Prompt = append(handOver(r, c.first), request(9, 25, 0).Prompt...)
			handOver(r, c.continuation)
		}
		expectHandedOver(t, generation)
		expectClean(t, context, generation)
	}
}

// Both ranks of the context worker have DeepSeek's latent. The others' windows and chunks are 24 long.
func TestEachKindOfAttentionSendsNoMoreThanItKeeps(t *testing.T) {
	const prompt, keyAndValue, latent = 100, 2 * 2 * 16 * 2, 32 + 16
	for _, c := range []struct {
		setup
		bytes int64
	}{
		{setup{model: "mistral"}, 2 * 23 * keyAndValue},
		{setup{model: "gemma3_text"}, (2*23 + prompt) * keyAndValue},
		{setup{model: "gpt_oss"}, (23 + prompt) * keyAndValue},
		{setup{model: "llama4"}, (2*(prompt%24) + prompt) * keyAndValue},
		{setup{model: "deepseek_v3"}, 2 * prompt * latent * 2},
		{setup{model: "deepseek_v3", kvType: device.KVInt8}, 2 * prompt * (latent + 8)},
	} {
		context := c.split(model.Layout{Tensor: 2, Pipeline: 1}).with(func(o *Options) { o.TokensPerBlock, o.MaxNumTokens = 4, 16 }).start(t)
		reference, generation := c.start(t), c.start(t)
		first, second := request(1, prompt, 30), request(2, prompt, 30)
		first.Choices = 3
		expectSame(t, c.model, generation.answer(t, context.hold(t, first)), reference.answer(t, first))
		expectSame(t, c.model+", generation first", generationFirst(t, context, generation, second), reference.answer(t, second))
		if s := generation.Stats(); s.ReceivedBytes != 2*c.bytes || s.Recomputed != 0 {
			t.Errorf("%s, %v: %d bytes arrived, want twice %d; %d recomputed", c.model, c.kvType, s.ReceivedBytes, c.bytes, s.Recomputed)
		}
		expectClean(t, context, generation)
	}
}

func TestWindowsAreHandedOverBetweenLayouts(t *testing.T) {
	testRelayout(t, windowed(t), []model.Layout{model.Whole, {Tensor: 4, Pipeline: 2, Partition: []int{1, 4}}, {Tensor: 2, Pipeline: 2, AttentionDP: true}}, 1)
}

func TestWindowsGiveOneAnswer(t *testing.T) {
	if testing.Short() {
		t.Skip("slow under the race detector")
	}
	base := windowed(t)
	w := newWorkload(t, base)
	w.requests, w.answers = w.requests[4:9], w.answers[4:9]
	n := base.with(func(o *Options) { o.TokensPerBlock, o.MaxNumTokens = 8, 20 }).start(t)
	w.check(t, "batched", n, nil)
	if w.check(t, "cached", n, nil); n.Stats().CachedTokens < 250 || n.Stats().CopiedBytes == 0 {
		t.Errorf("little was cached, or nothing copied: %+v", n.Stats())
	}
	testPreempted(t, base.split(model.Layout{Tensor: 1, Pipeline: 2}))
}

func TestWorkersWithOtherWindowsRecomputeAndSayWhy(t *testing.T) {
	base, r := windowed(t), request(1, 60, 4)
	context, generation := setup{dir: base.dir}.start(t), base.start(t)
	s := generation.submit(t, context.hold(t, r))
	expectSame(t, "recomputed", finish(t, s), base.start(t).answer(t, r))
	if _, err := s.Fetched(); err == nil || !strings.Contains(err.Error(), "attention windows (context none, generation 13/none)") {
		t.Errorf("the hand-over ended with %v", err)
	}
	expectClean(t, context, generation)
}

func TestWindowsThatCannotBeHonouredAreRefused(t *testing.T) {
	for want, s := range map[string]setup{
		"max_attention_window has 50 entries":        {windows: slices.Repeat([]int{8}, 50)},
		"for layer 2, which attends in chunks of 24": {model: "llama4", windows: []int{24, 8, 8}},
	} {
		if _, err := New(s.load(t)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
