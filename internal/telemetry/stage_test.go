package telemetry

import (
	"encoding/json/v2"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"
)

func TestIntervalsTileAnyPath(t *testing.T) {
	random, arrival := rand.New(rand.NewPCG(1, 2)), time.Unix(1000, 0)
	at := func() time.Time {
		if random.IntN(4) == 0 {
			return time.Time{}
		}
		return arrival.Add(time.Duration(random.IntN(140)-20) * time.Millisecond)
	}
	visit := func() *Visit {
		timeline := &Timeline{ServerArrival: at(), Arrival: at(), TransferStart: at(), TransferEnd: at(), FirstScheduled: at(), FirstToken: at(), LastToken: at(), Claimed: at(), Answered: at()}
		return []*Visit{nil, {Sent: at(), Answered: at()}, {Sent: at(), Answered: at(), FirstTried: at(), Timeline: timeline, Recomputed: at().IsZero()}}[random.IntN(3)]
	}
	for range 5000 {
		p := Path{Arrival: arrival, End: arrival.Add(100 * time.Millisecond), Context: visit(), Generation: visit(), Streamed: at().IsZero()}
		reached := arrival
		for _, interval := range p.Intervals() {
			if !interval.Start.Equal(reached) || !interval.End.After(reached) || !slices.Contains(Stages, interval.Stage) {
				t.Fatalf("got %v", p.Intervals())
			}
			reached = interval.End
		}
		if !reached.Equal(p.End) {
			t.Fatalf("got %v", p.Intervals())
		}
	}
}

// tensorRTEntry has TensorRT-LLM's shape, with times that float64 holds exactly.
const tensorRTEntry = `{"ctx_server":"http://a:1","gen_server":"b:2","disagg_server_arrival_time":100,"disagg_server_first_token_time":136,
"ctx_perf_metrics":{"request_id":1,"ctx_request_id":16778315512086529,"perf_metrics":{"timing_metrics":{"server_arrival_time":101,
 "arrival_time":103,"first_scheduled_time":106,"first_token_time":110,"server_first_token_time":null,"last_token_time":110}}},
"gen_perf_metrics":{"request_id":2,"ctx_request_id":16778315512086529,"perf_metrics":{"timing_metrics":{"server_arrival_time":null,
 "arrival_time":115,"kv_cache_transfer_start":121,"kv_cache_transfer_end":128,"kv_cache_size":64,"first_scheduled_time":129,
 "first_token_time":130,"last_token_time":150}}}}`

func TestARecordFromTensorRTsEntry(t *testing.T) {
	var entry RouterEntry
	if err := json.Unmarshal([]byte(tensorRTEntry), &entry); err != nil {
		t.Fatal(err)
	}
	want := Breakdown{
		StageRouterQueue: 1000, StageTokenize: 2000, StageContextQueue: 3000, StagePrefill: 4000,
		StageGenerationPreprocess: 5000, StageWaitForRoom: 6000, StageTransfer: 7000, StageFirstByte: 8000,
	}
	got := entry.Request()
	if !maps.Equal(got.Stages, want) || got.ID != "16778315512086529" || got.ContextWorker != "a:1" || got.Flow != FlowContextFirst ||
		got.TTFT != 36000 || got.Total != 50000 || got.KVBytes != 64 {
		t.Errorf("got %+v", got)
	}

	timing := &entry.Generation.Metrics.Timing
	for _, at := range []*float64{&timing.Arrival, &timing.TransferStart, &timing.TransferEnd, &timing.FirstScheduled, &timing.FirstToken, &timing.LastToken} {
		*at += 3600
	}
	if got := entry.Request().Stages; got[StagePrefill] != 4000 || got[StageWaitForRoom] != 6000 || got[StageTransfer] != 7000 {
		t.Errorf("with a clock an hour off, got %v", got)
	}
	entry.Generation = nil
	if got := entry.Request().Stages; got[StageGenerationCall] != 26000 {
		t.Errorf("with a half missing, got %v", got)
	}
}

func FuzzEntryStagesSum(f *testing.F) {
	f.Add(tensorRTEntry)
	f.Add(`{"disagg_server_arrival_time":-1e300,"disagg_server_first_token_time":1e300}`)
	f.Fuzz(func(t *testing.T, text string) {
		var entry RouterEntry
		if json.Unmarshal([]byte(text), &entry) != nil {
			return
		}
		record, sum := entry.Request(), 0.0
		for _, milliseconds := range record.Stages {
			sum += milliseconds
		}
		if math.Abs(sum-record.TTFT) > 0.01 {
			t.Errorf("got %+v", record)
		}
	})
}

func TestARingKeepsTheLatest(t *testing.T) {
	for capacity, want := range map[int][]int{0: nil, 3: {4, 5, 6}, 10: {0, 1, 2, 3, 4, 5, 6}} {
		ring := NewRing[int](capacity)
		for range 2 {
			for i := range 7 {
				ring.Add(i)
			}
			if seen, drained, left := ring.Snapshot(), ring.Drain(), ring.Snapshot(); !slices.Equal(seen, want) || !slices.Equal(drained, want) || len(left) > 0 {
				t.Errorf("a ring of %d gave %v, %v and %v", capacity, seen, drained, left)
			}
		}
	}
}
