package scheduler

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"baton/internal/device"
	"baton/internal/kvcache"
)

// The simulated model's KV for a position is a hash of the tokens up to it, and
// it samples from that hash. So a block that is stale, shared wrongly or freed
// early shows at once.
const simulatedVocabulary = 5

func simulatedKV(tokens []int32) (kv uint64) {
	for _, token := range tokens {
		kv = (kv + uint64(token) + 1) * 0x9E3779B97F4A7C15
	}
	return kv
}

func simulatedToken(tokens []int32) int32 {
	return int32(simulatedKV(tokens) >> 40 % simulatedVocabulary)
}

type simulation struct {
	t         *testing.T
	random    *rand.Rand
	blockSize int
	blocks    int
	pool      *kvcache.Pool
	scheduler *Scheduler
	slots     []uint64
	plan      Plan

	live, remote, reserved, held []*Sequence
	finished                     int
}

func newSimulation(t *testing.T, seed uint64) *simulation {
	r := rand.New(rand.NewPCG(seed, 0))
	s := &simulation{t: t, random: r, blockSize: 1 << r.IntN(3), blocks: 4 + r.IntN(20)}
	s.pool = kvcache.NewPool(s.blocks, s.blockSize, r.IntN(4) > 0)
	s.scheduler = New(Limits{Sequences: 1 + r.IntN(8), Rows: 1 + r.IntN(16), ChunkedPrefill: r.IntN(2) > 0}, s.pool)
	s.slots = make([]uint64, s.blocks*s.blockSize)
	return s
}

func (s *simulation) slot(blocks []int32, position int) *uint64 {
	return &s.slots[int(blocks[position/s.blockSize])*s.blockSize+position%s.blockSize]
}

func (s *simulation) checkKV(seq *Sequence, upTo int) {
	for position := range upTo {
		if *s.slot(seq.Table.Blocks, position) != simulatedKV(seq.Tokens[:position+1]) {
			s.t.Fatalf("position %d of %v holds other KV", position, seq.Tokens)
		}
	}
}

// take removes a random member of a list, if it has one.
func (s *simulation) take(list *[]*Sequence) *Sequence {
	if len(*list) == 0 {
		return nil
	}
	seq := (*list)[s.random.IntN(len(*list))]
	*list = remove(*list, seq)
	return seq
}

func (s *simulation) arrive() {
	seq := &Sequence{Tokens: make([]int32, 1+s.random.IntN(len(s.slots)))}
	for i := s.random.IntN(len(seq.Tokens) + 1); i < len(seq.Tokens); i++ { // prompts share a run of zeros
		seq.Tokens[i] = s.random.Int32N(2)
	}
	seq.Tokens = seq.Tokens[:1+s.random.IntN(len(seq.Tokens))]
	seq.MaxLength = len(seq.Tokens) + 1 + s.random.IntN(len(s.slots)-len(seq.Tokens)+1)
	switch s.random.IntN(4) {
	case 0:
		seq.KeepKV, seq.MaxLength = true, len(seq.Tokens)+1
	case 1:
		seq.Remote = true
		s.remote = append(s.remote, seq)
	}
	if s.random.IntN(4) == 0 {
		seq.EndTokens = []int32{4}
	}
	s.live = append(s.live, seq)
	s.scheduler.Add(seq)
}

func (s *simulation) cancel() {
	if seq := s.take(&s.live); seq != nil {
		s.scheduler.Cancel(seq)
	}
}

func (s *simulation) failWhileWaiting() {
	if seq := s.take(&s.remote); seq != nil {
		s.scheduler.Recompute(seq)
	}
}

func (s *simulation) endTransfer() {
	seq := s.take(&s.reserved)
	if seq == nil {
		return
	}
	failed := s.random.IntN(3) == 0
	for position := seq.Computed; position < len(seq.Tokens); position++ {
		*s.slot(seq.Table.Blocks, position) = simulatedKV(seq.Tokens[:position+1])
		if failed {
			*s.slot(seq.Table.Blocks, position) = s.random.Uint64()
		}
	}
	if failed {
		s.scheduler.Recompute(seq)
	} else {
		s.scheduler.Received(seq, &device.Token{Candidate: device.Candidate{ID: simulatedToken(seq.Tokens)}})
	}
}

func (s *simulation) releaseHold() {
	if seq := s.take(&s.held); seq != nil {
		s.checkKV(seq, len(seq.Tokens)-1)
		s.scheduler.Release(&seq.Table)
	}
}

// step plans, or else runs and commits the plan, so that anything can happen between the two.
func (s *simulation) step() {
	if len(s.plan.Sequences) == 0 {
		s.scheduler.Plan(&s.plan)
		if len(s.plan.Tokens) > s.scheduler.limits.Rows || s.scheduler.Admitted() > s.scheduler.limits.Sequences {
			s.t.Fatalf("%d rows of %d sequences exceed %+v", len(s.plan.Tokens), s.scheduler.Admitted(), s.scheduler.limits)
		}
		return
	}
	var tokens []device.Token
	row := 0
	for i, segment := range s.plan.Segments {
		seq := s.plan.Sequences[i]
		for range segment.Rows {
			position := int(s.plan.Positions[row])
			seen := append(slices.Clone(seq.Tokens[:position]), s.plan.Tokens[row])
			*s.slot(segment.Blocks, position) = simulatedKV(seen)
			if slices.Contains(s.plan.SampleRows, int32(row)) {
				tokens = append(tokens, device.Token{Candidate: device.Candidate{ID: simulatedToken(seen)}})
			}
			row++
		}
		s.checkKV(seq, segment.Position+segment.Rows)
	}
	s.scheduler.Commit(&s.plan, tokens)
}

func (s *simulation) readEvents() {
	for _, event := range s.scheduler.Events() {
		seq := event.Sequence
		if event.Reserved {
			s.remote, s.reserved = remove(s.remote, seq), append(s.reserved, seq)
			continue
		}
		if want := simulatedToken(seq.Tokens[:len(seq.Tokens)-1]); event.Token.ID != want || len(seq.Tokens) > seq.MaxLength {
			s.t.Fatalf("%v of at most %d tokens gained %d, want %d", seq.Tokens, seq.MaxLength, event.Token.ID, want)
		}
		if event.Finish != Unfinished {
			s.live = remove(s.live, seq)
			s.finished++
		}
		if event.Finish == Length && seq.KeepKV {
			s.held = append(s.held, seq)
		}
	}
}

func (s *simulation) audit() {
	owned := map[int32]bool{}
	for _, seq := range slices.Concat(s.scheduler.admitted, s.held) {
		for _, id := range seq.Table.Blocks {
			owned[id] = true
		}
	}
	if len(owned) != s.pool.Pinned() {
		s.t.Fatalf("%d blocks have an owner, but %d are pinned", len(owned), s.pool.Pinned())
	}
}

func (s *simulation) do(action func()) {
	action()
	s.readEvents()
	s.audit()
}

func (s *simulation) run() {
	actions := slices.Concat(slices.Repeat([]func(){s.step}, 24), slices.Repeat([]func(){s.arrive, s.endTransfer, s.releaseHold}, 3),
		[]func(){s.cancel, s.failWhileWaiting})
	for range 400 {
		s.do(actions[s.random.IntN(len(actions))])
	}
	for round := 0; len(s.live)+len(s.reserved)+len(s.held)+len(s.plan.Sequences) > 0; round++ {
		if round > 50_000 {
			s.t.Fatalf("%d sequences never finish", len(s.live))
		}
		s.do(s.step)
		s.do(s.endTransfer)
		s.do(s.releaseHold)
	}
	if s.pool.Pinned() != 0 || s.scheduler.Waiting() != 0 {
		s.t.Fatalf("%d blocks pinned and %d sequences waiting at the end", s.pool.Pinned(), s.scheduler.Waiting())
	}
}

func TestSimulatedTrafficEndsRightAndLeavesNothing(t *testing.T) {
	var finished, preemptions int64
	for seed := range uint64(300) {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			s := newSimulation(t, seed)
			s.run()
			finished += int64(s.finished)
			preemptions += s.scheduler.Preemptions()
		})
	}
	if finished < 3000 || preemptions < 300 {
		t.Errorf("the runs were too gentle: %d sequences finished, %d preemptions", finished, preemptions)
	}
}
