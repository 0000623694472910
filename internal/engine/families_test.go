package engine

import (
	"testing"

	"baton/internal/model"
	"baton/internal/testmodel"
)

// One context worker and one generation worker between them split each model in every way. The
// prompts are longer than any window, and the second time round they are found in the caches.
func TestEveryFamilyGivesOneAnswerSplitHandedOverAndCached(t *testing.T) {
	names := testmodel.Families()
	if testing.Short() {
		names = []string{"deepseek_v3", "gpt_oss_mxfp4"}
	}
	for _, name := range names {
		t.Run(name, func(t *testing.T) {
			base := setup{model: name}
			alone, w := base.with(func(o *Options) { o.BlockReuse = false }).start(t), workload{}
			for seed, length := range []int{5, 41, 90} {
				r := request(uint64(seed), length, 8)
				w.requests, w.answers = append(w.requests, r), append(w.answers, alone.answer(t, r))
			}
			context := base.split(model.Layout{Tensor: 2, Pipeline: 2}).with(func(o *Options) { o.MaxNumTokens, o.TokensPerBlock = 50, 8 }).start(t)
			generation := base.split(model.Layout{Tensor: 4, Pipeline: 1, AttentionDP: true, ExpertGroups: 2}).start(t)
			w.check(t, "handed over", generation, context.hold)
			expectHandedOver(t, generation)
			if w.check(t, "cached", context, nil); context.Stats().CachedTokens == 0 {
				t.Error("nothing was cached")
			}
		})
	}
}
