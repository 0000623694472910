package e2e

import (
	"fmt"
	"math"
	"testing"
	"time"

	"baton/internal/telemetry"
	"baton/internal/testmodel"
)

// meddled is a pair behind meddlers, in which the generation worker's clock is an hour ahead.
type meddled struct {
	cluster
	toContext, toGeneration *meddler
}

// expectAlone wants nearly all the time in one stage, in the router's record and in /perf_metrics. A busy
// machine adds delays of its own, so one try in several is enough; the sums must be right every time.
func (c meddled) expectAlone(stage telemetry.Stage, least time.Duration, length int) {
	c.t.Helper()
	isAlone := func(r telemetry.Request) bool {
		return r.Stages[stage] >= telemetry.Milliseconds(least) && r.TTFT-r.Stages[stage] < r.Stages[stage]/3
	}
	var record, joined telemetry.Request
	for range 5 {
		seed := int(c.router.metric("total_requests_total")) + 1
		record = c.router.observe(randomPrompt(seed, length).with(request{"max_tokens": 2}).streamed()).records[0]
		joined = c.router.joinedEntry().Request()
		expectSum(c.t, joined, record.TTFT)
		if isAlone(record) && isAlone(joined) {
			return
		}
	}
	c.t.Errorf("the delay is not in %s alone:\nrecord %v\njoined %v", stage, record.Stages, joined.Stages)
}

func startMeddled(t *testing.T, model, yaml string) meddled {
	c := meddled{cluster: cluster{t: t, context: startWorker(t, model, keepsMetrics+yaml+overTCP), generation: startWorker(t, model, keepsMetrics+yaml+overTCP)}}
	c.toContext, c.toGeneration = startMeddler(t, c.context, 0), startMeddler(t, c.generation, hour)
	c.router = startRouter(t, []string{c.toContext.address}, []string{c.toGeneration.address}, routerYAML{top: keepsMetrics})
	c.router.await(fmt.Sprintf(`baton_router_clock_offset_seconds{role="generation",worker=%q}`, c.toGeneration.address),
		func(lead float64) bool { return math.Abs(lead-hour) < 1 })
	return c
}

func TestADelayShowsInItsStageAlone(t *testing.T) {
	c := startMeddled(t, testmodel.Dir(t, "llama"), "kv_cache_config: {max_tokens: 256}")
	toRouter := startMeddler(t, c.router, 0)
	c.router.url = "http://" + toRouter.address
	for _, delay := range []struct {
		stage  telemetry.Stage
		at     *meddler
		tamper tampering
	}{
		{telemetry.StageRouterQueue, toRouter, lateBody},
		{telemetry.StageNetwork, c.toContext, lateCall},
		{telemetry.StageNetwork, c.toContext, lateAnswer},
		{telemetry.StageNetwork, c.toGeneration, lateCall},
		{telemetry.StageNetwork, c.toGeneration, lateAnswer},
		{telemetry.StageTokenize, c.toContext, lateBody},
		{telemetry.StageContextQueue, c.toContext, withFullPool(c.context)},
		{telemetry.StageGenerationPreprocess, c.toGeneration, lateBody},
		{telemetry.StageWaitForRoom, c.toGeneration, withFullPool(c.generation)},
		{telemetry.StageTransfer, c.toGeneration, throughRelay(t, 0, lateThen(true))},
		{telemetry.StageTransfer, c.toGeneration, throughRelay(t, 4000, lateThen(true))},
	} {
		delay.at.tamper.Store(&delay.tamper)
		c.expectAlone(delay.stage, injected*3/4, 100)
		delay.at.tamper.Store(nil)
	}
	c.toGeneration.writesLate.Store(true)
	c.expectAlone(telemetry.StageFirstByte, injected*3/4, 100)
	c.toGeneration.writesLate.Store(false)
	expectHandedOver(c.generation)
	c.toGeneration.tamper.Store(new(throughRelay(t, 4000, lateThen(false))))
	c.expectAlone(telemetry.StageTransfer, injected*3/4, 100)
}

func TestASlowPromptShowsInPrefillAlone(t *testing.T) {
	model := testmodel.Copy(t, "llama")
	editJSON(t, model, "config.json", func(config map[string]any) { config["max_position_embeddings"] = 1 << 14 })
	c := startMeddled(t, model, "max_num_tokens: 64\nkv_cache_config: {max_tokens: 16384}")
	c.expectAlone(telemetry.StagePrefill, 0, 12_000)
}
