package engine

import (
	"fmt"
	"math"
	"strings"
	"testing"

	"baton/internal/device"
	"baton/internal/model"
	"baton/internal/testmodel"
)

func TestOneAnswerWithAnInt8Cache(t *testing.T) {
	testOneAnswer(t, setup{model: "qwen3", kvType: device.KVInt8})
}

func TestAnInt8CacheCrossesLayouts(t *testing.T) {
	base := setup{dir: testmodel.EightHeads(t, 2), kvType: device.KVInt8}
	testRelayout(t, base, []model.Layout{model.Whole, {Tensor: 4, Pipeline: 1}, {Tensor: 2, Pipeline: 2, AttentionDP: true}}, 1)
}

func TestAnInt8CacheIsSmallerAndNearlyAsExact(t *testing.T) {
	wide, narrow := setup{}.start(t), setup{kvType: device.KVInt8}.start(t)
	size := int64(wide.cache.Layout.HeadSize)
	if got, want := narrow.Stats().CacheBytes, wide.Stats().CacheBytes*(size+4)/(2*size); got != want {
		t.Errorf("the cache takes %d bytes, want %d", got, want)
	}
	r := request(0, 300, 1)
	r.ScorePrompt = true
	got, want := narrow.answer(t, r), wide.answer(t, r)
	var distance float64
	for i := range len(r.Prompt) - 1 {
		distance += math.Abs(float64(got[i].LogProb-want[i].LogProb)) / float64(len(r.Prompt)-1)
	}
	if !(distance > 0 && distance < 0.05) {
		t.Errorf("log-probabilities differ by %g on average", distance)
	}
}

// D3: the sides differ in the KV type. No KV moves, and the error names both types.
func TestD3_AMixedPairOfKVTypesIsRefused(t *testing.T) {
	for _, pair := range [][2]device.KVType{{device.KVBF16, device.KVInt8}, {device.KVInt8, device.KVBF16}} {
		context, generation, r := setup{kvType: pair[0]}.start(t), setup{kvType: pair[1]}.start(t), request(1, 40, 4)
		s := generation.submit(t, context.hold(t, r))
		expectSame(t, "recomputed", finish(t, s), setup{kvType: pair[1]}.start(t).answer(t, r))
		want := fmt.Sprintf("KV type (context %v, generation %v)", pair[0], pair[1])
		if _, err := s.Fetched(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("the error is %v, want %q in it", err, want)
		}
		if generation.Stats().ReceivedBytes != 0 || context.PairDigest() == generation.PairDigest() {
			t.Errorf("%v: KV moved, or a router would pair the two", pair)
		}
	}
}
