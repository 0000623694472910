package bench

import (
	"context"
	"encoding/json/v2"
	"fmt"
	"reflect"
	"strings"
	"testing"
	"time"
)

func TestKnownDelaysGiveKnownFigures(t *testing.T) {
	simulate(t, func(t *testing.T, server *simulatedServer) {
		// More requests than the lookahead, in 150 rounds of 200 ms.
		plan := server.plan(uniform(600, 20, 11), Load{Concurrency: 4})
		var progress strings.Builder
		plan.Progress = &progress
		result := measure(t, plan)
		flat := func(n int, v float64) Spread { return Spread{n, v, v, v, v, v} }
		want := Summary{
			DurationS: 30, Requests: 600, Good: 600, InputTokens: 12000, OutputTokens: 6600,
			RequestsPerS: 20, InputTokensPerS: 400, OutputTokensPerS: 220, GoodputPerS: 20, GoodTokensPerS: 220,
			TTFTMs: flat(600, 100), ITLMs: flat(6000, 10), TPOTMs: flat(600, 10), TotalMs: flat(600, 200), LateMs: flat(600, 0),
		}
		if got := result.Runs[0].Summary; got != want {
			t.Errorf("summary\n%+v, want\n%+v", got, want)
		}
		contains(t, result.Table(), "600 in 30.00 s at concurrency 4; 0 failed", "20.00 requests/s, 220.0 output tokens/s", "Goodput     the same, since no limit")
		contains(t, progress.String(), "150 of 600", "600 of 600")
		contains(t, result.Runs[0].Samples[0].RequestID, "id-")

		data, err := result.JSON()
		var read Result
		if err != nil || json.Unmarshal(data, &read) != nil || !reflect.DeepEqual(read, result) {
			t.Errorf("the JSON does not read back as the result: %v", err)
		}
	})
}

func TestAnOpenLoopKeepsItsTimesWhileAQueueGrows(t *testing.T) {
	simulate(t, func(t *testing.T, server *simulatedServer) {
		server.slots = make(chan struct{}, 1)
		plan := server.plan(uniform(41, 5, 11), Load{Rate: 10})
		plan.Limits.TTFTMs = 1000
		run := measure(t, plan).Runs[0]
		free, good := 0.0, 0
		for _, s := range run.Samples {
			begins := max(free, s.DueMs)
			free = begins + 200
			near(t, "TTFT", s.TTFTMs, begins+100-s.DueMs)
			near(t, "lateness", s.LateMs, 0)
			if begins+100-s.DueMs <= 1000 {
				good++
			}
		}
		near(t, "the last arrival", run.Samples[40].DueMs, 4000)
		near(t, "goodput", run.Summary.GoodputPerS, float64(good)/free*1000)
		if good == 0 || good == 41 {
			t.Errorf("%d requests are good, so the limit was not tested", good)
		}
	})
}

func TestLatencyCountsFromWhenARequestWasDue(t *testing.T) {
	simulate(t, func(t *testing.T, server *simulatedServer) {
		c, err := connect(t.Context(), server.plan(Trace{}, Load{}).Target)
		if err != nil {
			t.Fatal(err)
		}
		body, _ := c.body(nil, turn{prompt{text: "a"}, 2})
		s, _ := c.send(t.Context(), body, time.Now().Add(-30*ms))
		if s.LateMs != 30 || s.TTFTMs != 130 || s.TotalMs != 140 {
			t.Errorf("a request that is sent 30 ms late gives %+v", s)
		}
	})
}

func TestEachLimitBinds(t *testing.T) {
	s := Sample{TTFTMs: 100, GapsMs: []float64{10, 10, 10, 110}, TotalMs: 240, OutputTokens: 5}
	if !(Limits{TTFTMs: 100, ITLMs: 107.1, TPOTMs: 35, TotalMs: 240}).keptBy(s) {
		t.Error("a request at its limits is not good")
	}
	for _, limits := range []Limits{{TTFTMs: 99}, {ITLMs: 106.9}, {TPOTMs: 34}, {TotalMs: 239}} {
		if limits.keptBy(s) {
			t.Errorf("the request is good within %s", limits)
		}
	}
}

func TestPercentilesAreNumpys(t *testing.T) {
	got := spreadOf([]float64{40, 15, 50, 20, 35})
	near(t, "the mean", got.Mean, 32)
	near(t, "p50", got.P50, 35)
	near(t, "p90", got.P90, 46)
	near(t, "p99", got.P99, 49.6)
}

func TestAChatCarriesItsAnswersAndThinks(t *testing.T) {
	simulate(t, func(t *testing.T, server *simulatedServer) {
		chats := uniform(1, 5, 2)
		chats.Turns, chats.PrefixTokens = 3, 30
		plan := server.plan(chats, Load{Concurrency: 1})
		plan.Think = time.Second
		for i, s := range measure(t, plan).Runs[0].Samples {
			// The chunk with the role comes at once, and is no token.
			if s.Turn != i || s.TTFTMs != 100 || s.DueMs != 1110*float64(i) || s.InputTokens != 35+7*i {
				t.Errorf("turn %d is %+v", i, s)
			}
		}
		last := server.measured()[2]
		contains(t, last.Get("messages.#.role"), `["user","assistant","user","assistant","user"]`)
		contains(t, last.Get("messages.3.content"), " a2 a2")
	})
}

func TestFailuresAreCountedAndAddNoLatency(t *testing.T) {
	simulate(t, func(t *testing.T, server *simulatedServer) {
		server.refuses = func(n int) bool { return n == 2 }
		chats := uniform(2, 5, 2)
		chats.Turns = 3
		result := measure(t, server.plan(chats, Load{Concurrency: 1}))
		if s := result.Runs[0].Summary; s.Requests != 6 || s.Failed != 2 || s.Good != 4 || s.TTFTMs.Mean != 100 || s.OutputTokens != 8 {
			t.Errorf("summary %+v", s)
		}
		contains(t, result.Table(), `1 failed: "status 503: too busy"`, "an earlier turn failed")
	})
}

func TestASlowRequestTimesOut(t *testing.T) {
	simulate(t, func(t *testing.T, server *simulatedServer) {
		plan := server.plan(uniform(1, 5, 1000), Load{Concurrency: 1})
		plan.Target.Timeout = time.Second
		contains(t, measure(t, plan).Runs[0].Samples[0].Error, "not complete within --timeout 1s")
	})
}

func TestAServerThatRefusesAllIsFoundAtOnce(t *testing.T) {
	simulate(t, func(t *testing.T, server *simulatedServer) {
		server.refuses = func(int) bool { return true }
		_, err := server.plan(uniform(100, 5, 2), Load{Rate: 1}).Measure(t.Context())
		contains(t, err, "a trial request to http://simulated.invalid/v1/completions failed: status 503: too busy")
	})
}

func TestAnInterruptedRunKeepsWhatHadEnded(t *testing.T) {
	for _, load := range []Load{{Concurrency: 1}, {Rate: 5}} {
		simulate(t, func(t *testing.T, server *simulatedServer) {
			ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
			defer cancel()
			result, err := server.plan(uniform(1000, 5, 11), load).Measure(ctx)
			if run := result.Runs[0]; err != nil || !run.Interrupted || run.Summary.Failed > 0 || run.Summary.Good == 0 || run.Summary.Good > 30 {
				t.Errorf("%+v: error %v and summary %+v", load, err, run.Summary)
			}
			contains(t, result.Table(), "Interrupted")
		})
	}
}

func TestASweepFindsTheServersCapacity(t *testing.T) {
	// Arrivals are even, and the server takes one request every 200 ms. So up to
	// 5 a second nothing waits, and above that the queue grows.
	var lines strings.Builder
	for i := range 20 {
		fmt.Fprintf(&lines, `{"timestamp": %d, "input_length": 8, "output_length": 11, "hash_ids": [%d]}`+"\n", i, i)
	}
	for _, c := range []struct {
		first, ttftMs, atLeast, atMost float64
		says                           string
	}{
		{1, 101, 5 / sweepPrecision, 5.01, "The highest rate that kept 90% of the requests within TTFT 101 ms is 4.757/s"},
		{32, 101, 5 / sweepPrecision, 5.01, "is 4.757/s"},
		{1, 99, 0, 0, "No rate that was tried"},
		{1, 1e6, 1024, 1024, "raise --requests"},
	} {
		simulate(t, func(t *testing.T, server *simulatedServer) {
			server.slots = make(chan struct{}, 1)
			plan := server.plan(readTrace(t, lines.String(), 1), Load{Rate: c.first})
			plan.Attainment, plan.Limits.TTFTMs = 0.9, c.ttftMs
			result := measure(t, plan)
			if got := result.Sweep.HighestRate; got < c.atLeast || got > c.atMost {
				t.Errorf("%+v: the highest rate is %v", c, got)
			}
			contains(t, result.Table(), c.says)
			seen := map[string]bool{}
			for _, request := range server.requests {
				seen[request.Get("prompt").Str] = true
			}
			if len(seen) != len(server.requests) {
				t.Errorf("%d of %d prompts differ: a cache would flatter later runs", len(seen), len(server.requests))
			}
		})
	}
}

func TestOptionsReachTheBody(t *testing.T) {
	simulate(t, func(t *testing.T, server *simulatedServer) {
		plan := server.plan(uniform(1, 3, 2), Load{Concurrency: 1})
		plan.Target.TokenIDs, plan.Target.IgnoreEOS, plan.Target.Model = 1, false, "named"
		if err := plan.Target.Extra.Set(`{"temperature": 0.5}`); err != nil {
			t.Fatal(err)
		}
		measure(t, plan)
		contains(t, server.measured()[0].Raw,
			`{"max_tokens":2,"model":"named","prompt":[0,0,0],"stream":true,"stream_options":{"include_usage":true},"temperature":0.5}`)
	})
}
