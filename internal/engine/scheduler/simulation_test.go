package scheduler

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"baton/internal/device"
	"baton/internal/engine/speculate"
	"baton/internal/kvcache"
)

// The simulated model's KV for a position is a hash of the tokens up to it, and
// it samples from that hash. So a block that is stale, shared wrongly or freed
// early shows at once.
const simulatedVocabulary = 5

func simulatedKV(tokens []int32) (kv uint64) {
	for _, token := range tokens {
		kv = nextKV(kv, token)
	}
	return kv
}

func nextKV(kv uint64, token int32) uint64 { return (kv + uint64(token) + 1) * 0x9E3779B97F4A7C15 }

func simulatedToken(past []int32, choice int) device.Token {
	return device.Token{Candidate: device.Candidate{ID: int32((simulatedKV(past)>>40 + uint64(choice)) % simulatedVocabulary)}}
}

// simulatedScore is the score of the last of tokens.
func simulatedScore(tokens []int32) device.Token {
	return device.Token{Rank: int32(simulatedKV(tokens) >> 33)}
}

type simulation struct {
	t         *testing.T
	random    *rand.Rand
	blockSize int
	blocks    int
	windows   []device.Window // by cache group
	longest   int
	pools     kvcache.Pools
	scheduler *Scheduler
	slots     [][]uint64 // by pool
	flying    []*Plan    // oldest first

	live, remote, reserved, held, lent []*Sequence
	finished, accepted                 int
	// routerView is what a follower of the events believes the cache to hold.
	routerView map[uint64]bool
	nextEvent  int64
}

// simulatedWindows is one full group, or some windows, with or without full groups.
func simulatedWindows(r *rand.Rand) []device.Window {
	if r.IntN(3) == 0 {
		return []device.Window{{}}
	}
	windows := make([]device.Window, r.IntN(3))
	for range 1 + r.IntN(2) {
		windows = append(windows, device.Window{Size: 1 + r.IntN(12), Chunked: r.IntN(3) == 0})
	}
	return windows
}

func newSimulation(t *testing.T, seed uint64) *simulation {
	r := rand.New(rand.NewPCG(seed, 0))
	s := &simulation{t: t, random: r, blockSize: 1 << r.IntN(3), blocks: 4 + r.IntN(20)}
	likely := func() bool { return r.IntN(4) > 0 }
	policy := Policy{
		Sequences: 1 + r.IntN(8), Rows: 1 + r.IntN(16), Capacity: Capacity(max(0, r.IntN(5)-2)),
		ChunkedPrefill: likely(), EqualProgress: !likely(), Priorities: !likely(), Depth: r.IntN(5), MaxDraft: max(0, r.IntN(12)-5),
	}
	s.windows = simulatedWindows(r)
	s.blocks *= len(s.windows)
	s.pools = kvcache.NewPools(kvcache.Options{
		Blocks: s.blocks, TokensPerBlock: s.blockSize, Windows: s.windows, Ahead: policy.Ahead(),
		Reuse: likely(), PartialReuse: likely(), CopyInUse: likely(), Events: 400,
	}, max(1, r.IntN(5)-1))
	s.scheduler, s.longest = New(policy, s.pools...), s.pools[0].Longest(64)
	s.routerView = map[uint64]bool{}
	for range s.pools {
		s.slots = append(s.slots, make([]uint64, s.blocks*s.blockSize))
	}
	return s
}

func (s *simulation) slot(home int, blocks []int32, group, position int) *uint64 {
	return &s.slots[home][int(blocks[position/s.blockSize*len(s.windows)+group])*s.blockSize+position%s.blockSize]
}

// checkKV reads, in every group, what the rows from first on see of the positions before end.
func (s *simulation) checkKV(seq *Sequence, first, end int) {
	var kv uint64
	for position, token := range seq.Tokens[:end] {
		kv = nextKV(kv, token)
		for group, window := range s.windows {
			if position >= window.First(first) && *s.slot(seq.Home, seq.Table.Blocks, group, position) != kv+uint64(group) {
				s.t.Fatalf("position %d of %v holds other KV in group %d of %v", position, seq.Tokens, group, s.windows)
			}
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
	seq := &Sequence{Tokens: make([]int32, 1+s.random.IntN(s.longest))}
	for i := s.random.IntN(len(seq.Tokens) + 1); i < len(seq.Tokens); i++ { // prompts share a run of zeros
		seq.Tokens[i] = s.random.Int32N(2)
	}
	seq.Tokens = seq.Tokens[:1+s.random.IntN(len(seq.Tokens))]
	seq.MaxLength = len(seq.Tokens) + 1 + s.random.IntN(s.longest-len(seq.Tokens)+1)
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
	if s.random.IntN(4) == 0 {
		seq.Scores = make([]device.Token, 0, len(seq.Tokens)-1)
	}
	seq.Priority, seq.Table.Salt = float64(s.random.IntN(3)), []string{"", "", "salt"}[s.random.IntN(3)]
	for choice := range max(0, s.random.IntN(8)-4) {
		seq.Forks = append(seq.Forks, &Sequence{
			MaxLength: seq.MaxLength, EndTokens: seq.EndTokens, Sampling: device.Sampling{Choice: choice + 1}, Table: seq.Table,
		})
	}
	s.live = append(append(s.live, seq), seq.Forks...)
	s.scheduler.Add(seq)
}

func (s *simulation) cancel() { s.cancelOneOf(slices.Clone(s.live)) }

// cancelUnready aims at a state that is too brief for cancel to meet often.
func (s *simulation) cancelUnready() {
	s.cancelOneOf(slices.DeleteFunc(slices.Clone(s.live), func(seq *Sequence) bool { return !seq.unready }))
}

func (s *simulation) cancelOneOf(candidates []*Sequence) {
	if seq := s.take(&candidates); seq != nil {
		s.scheduler.Cancel(seq)
		s.live = slices.DeleteFunc(s.live, func(other *Sequence) bool { return other == seq || slices.Contains(seq.Forks, other) })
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
	for group, window := range s.windows {
		for position := max(seq.Computed, window.First(len(seq.Tokens))); position < len(seq.Tokens); position++ {
			slot := s.slot(seq.Home, seq.Table.Blocks, group, position)
			if *slot = simulatedKV(seq.Tokens[:position+1]) + uint64(group); failed {
				*slot = s.random.Uint64()
			}
		}
	}
	if failed {
		s.scheduler.Recompute(seq)
		return
	}
	var first, scores []device.Token
	for choice := range 1 + len(seq.Forks) {
		first = append(first, simulatedToken(seq.Tokens, choice))
	}
	for position := range cap(seq.Scores) {
		scores = append(scores, simulatedScore(seq.Tokens[:position+2]))
	}
	s.scheduler.Received(seq, 0, first, scores)
}

func (s *simulation) releaseHold() {
	if seq := s.take(&s.held); seq != nil {
		s.checkKV(seq, len(seq.Tokens)-1, len(seq.Tokens)-1)
		s.scheduler.Release(seq)
	}
}

// lend is a receiver that reads a prompt while it is being computed.
func (s *simulation) lend() {
	if len(s.live) == 0 {
		return
	}
	if seq := s.live[s.random.IntN(len(s.live))]; !seq.lent && s.scheduler.Lend(seq) {
		s.lent = append(s.lent, seq)
	}
}

func (s *simulation) endLoan() {
	if seq := s.take(&s.lent); seq != nil {
		s.checkKV(seq, seq.Computed, seq.Computed-seq.Computed%s.blockSize) // the rest may await a copy
		s.scheduler.Release(seq)
	}
}

// step plans, or else runs and commits the oldest plan, so that anything can happen between the two.
func (s *simulation) step() {
	policy, plan := s.scheduler.policy, &Plan{}
	if len(s.flying) < policy.Depth && s.scheduler.Plan(plan) {
		if len(plan.Tokens) > policy.Rows || s.scheduler.Admitted() > policy.Sequences {
			s.t.Fatalf("%d rows of %d sequences exceed %+v", len(plan.Tokens), s.scheduler.Admitted(), policy)
		}
		for i := range plan.Segments { // as other ranks get it
			plan.Segments[i].Blocks = slices.Clone(plan.Segments[i].Blocks)
		}
		s.flying = append(s.flying, plan)
	} else if len(s.flying) > 0 {
		s.readEvents()
		plan, s.flying = s.flying[0], s.flying[1:]
		s.scheduler.Commit(plan, s.sample(plan, s.compute(plan)))
	}
}

// compute returns, for each row, the tokens that it has seen.
func (s *simulation) compute(plan *Plan) (seenBy [][]int32) {
	for _, c := range plan.Copies {
		slots := s.slots[c.Home]
		copy(slots[int(c.To)*s.blockSize:][:s.blockSize], slots[int(c.From)*s.blockSize:])
	}
	for i, segment := range plan.Segments {
		seq := plan.Sequences[i]
		for range segment.Rows {
			row := len(seenBy)
			position := int(plan.Positions[row])
			seen := append(slices.Clone(seq.Tokens[:position]), plan.Tokens[row])
			for group := range s.windows {
				*s.slot(int(plan.Homes[i]), segment.Blocks, group, position) = simulatedKV(seen) + uint64(group)
			}
			seenBy = append(seenBy, seen)
		}
		s.checkKV(seq, segment.Position, segment.Position+segment.Rows)
	}
	return seenBy
}

func (s *simulation) sample(plan *Plan, seenBy [][]int32) (tokens []device.Token) {
	next := -1
	for _, how := range plan.Sampling {
		if !how.SameRow {
			next++
		}
		seen := seenBy[plan.SampleRows[next]]
		if how.ScoreLast {
			tokens = append(tokens, simulatedScore(append(seen, how.Past[len(how.Past)-1])))
		} else {
			tokens = append(tokens, simulatedToken(seen, how.Choice))
		}
	}
	return tokens
}

func (s *simulation) readEvents() {
	for _, event := range s.scheduler.Events() {
		if event.Sequence.cancelled {
			s.t.Fatalf("an event of kind %d came after Cancel", event.Kind)
		}
		switch seq := event.Sequence; event.Kind {
		case Reserved:
			s.remote, s.reserved = remove(s.remote, seq), append(s.reserved, seq)
		case Held:
			if !seq.lent {
				s.held = append(s.held, seq)
			}
		case Gained:
			s.checkToken(seq, event.Position, event.Token)
			if event.Accepted {
				s.accepted++
			} else if event.Finish == Unfinished {
				s.guess(seq)
			} else {
				s.live = remove(s.live, seq)
				s.finished++
			}
		}
	}
}

// guess gives a sequence a draft in which one token of four is wrong. It heeds no end token or limit.
func (s *simulation) guess(seq *Sequence) {
	longest, text := s.scheduler.policy.MaxDraft, slices.Clone(seq.Tokens)
	for range s.random.IntN(longest + 1) {
		text = append(text, (simulatedToken(text, seq.Sampling.Choice).ID+s.random.Int32N(4)/3)%simulatedVocabulary)
	}
	options := speculate.Options{Drafter: &speculate.NGram{}, MaxDraft: longest}
	speculate.New(options, simulatedVocabulary, nil).Adopt(&seq.Guess, len(seq.Tokens), text[len(seq.Tokens):], 1)
}

func (s *simulation) checkToken(seq *Sequence, at int, token device.Token) {
	if want := simulatedToken(seq.Tokens[:at], seq.Sampling.Choice); token != want || len(seq.Tokens) > seq.MaxLength {
		s.t.Fatalf("%v of at most %d tokens gained %d, want %d", seq.Tokens, seq.MaxLength, token.ID, want.ID)
	}
	for position := range cap(seq.Scores) {
		if position >= len(seq.Scores) || seq.Scores[position] != simulatedScore(seq.Tokens[:position+2]) {
			s.t.Fatalf("%v has a wrong score, or none, after position %d", seq.Tokens, position)
		}
	}
}

func (s *simulation) followEvents() {
	events, complete := s.pools.Journal().Since(s.nextEvent)
	s.nextEvent = s.pools.Journal().Next()
	for _, event := range events {
		for _, hash := range event.Hashes {
			s.routerView[hash] = true
			if event.Kind == kvcache.Removed {
				delete(s.routerView, hash)
			}
		}
	}
	cached := s.pools.Snapshot()
	if !complete || len(cached) != len(s.routerView) || slices.ContainsFunc(cached, func(hash uint64) bool { return !s.routerView[hash] }) {
		s.t.Fatalf("the events tell of %v, but the cache has %v", s.routerView, cached)
	}
}

func (s *simulation) audit() {
	listed, owned := make([]bool, len(s.pools)*s.blocks), 0
	for _, seq := range slices.Concat(s.scheduler.admitted, s.held, s.lent) {
		for i, id := range seq.Table.Blocks {
			if id == device.NoBlock {
				continue
			}
			if at := seq.Home*s.blocks + int(id); !listed[at] {
				listed[at], owned = true, owned+1
			}
			if end := (i/len(s.windows) + 1) * s.blockSize; end <= s.windows[i%len(s.windows)].First(max(seq.Computed, seq.Table.Received)) {
				s.t.Fatalf("after %d tokens, table %v keeps a block that one of the windows %v has passed", seq.Computed, seq.Table.Blocks, s.windows)
			}
		}
	}
	for _, pool := range s.pools {
		if pool.Pinned() > pool.Charged() || pool.Charged() > s.blocks || len(s.scheduler.admitted)+len(s.held)+len(s.lent) == 0 && pool.Charged() != 0 {
			s.t.Fatalf("of %d blocks, %d are pinned and %d charged", s.blocks, pool.Pinned(), pool.Charged())
		}
	}
	s.scheduler.tally()
	for i, pool := range s.pools {
		if promised := s.scheduler.homes[i].promised; s.scheduler.policy.Capacity != MaxUtilization && pool.Charged()+promised > s.blocks {
			s.t.Fatalf("of %d blocks, %d are charged and %d more promised", s.blocks, pool.Charged(), promised)
		}
	}
	if owned != s.pools.Pinned() {
		s.t.Fatalf("%d blocks have an owner, but %d are pinned", owned, s.pools.Pinned())
	}
	paused := 0
	for _, seq := range s.scheduler.waiting {
		if seq.Paused() {
			paused++
		}
	}
	if paused != s.scheduler.Paused() {
		s.t.Fatalf("%d sequences are paused, but the count is %d", paused, s.scheduler.Paused())
	}
}

func (s *simulation) do(action func()) {
	action()
	s.readEvents()
	s.audit()
	if s.nextEvent != s.pools.Journal().Next() || s.random.IntN(8) == 0 {
		s.followEvents()
	}
}

func (s *simulation) run() {
	actions := slices.Concat(slices.Repeat([]func(){s.step}, 24), slices.Repeat([]func(){s.arrive, s.endTransfer, s.releaseHold}, 3),
		[]func(){s.cancel, s.failWhileWaiting, s.lend, s.lend, s.endLoan})
	for range 400 {
		if s.do(actions[s.random.IntN(len(actions))]); s.random.IntN(4) == 0 {
			s.do(s.cancelUnready)
		}
	}
	for round := 0; len(s.live)+len(s.reserved)+len(s.held)+len(s.lent)+len(s.flying) > 0; round++ {
		if round > 50_000 {
			s.t.Fatalf("%d sequences never finish", len(s.live))
		}
		s.do(s.step)
		s.do(s.endTransfer)
		s.do(s.releaseHold)
		s.do(s.endLoan)
	}
	if s.pools.Pinned() != 0 || s.scheduler.Waiting() != 0 {
		s.t.Fatalf("%d blocks pinned and %d sequences waiting at the end", s.pools.Pinned(), s.scheduler.Waiting())
	}
	if s.scheduler.policy.Capacity != MaxUtilization && s.scheduler.Preemptions() > 0 {
		s.t.Fatalf("%d preemptions under %+v", s.scheduler.Preemptions(), s.scheduler.policy)
	}
}

var seeds = flag.Uint64("seeds", 200, "how many seeds to simulate")

func TestSimulationOfTrafficEndsRightAndLeavesNothing(t *testing.T) {
	var finished, accepted, preemptions int64
	for seed := range *seeds {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			s := newSimulation(t, seed)
			s.run()
			finished, accepted = finished+int64(s.finished), accepted+int64(s.accepted)
			preemptions += s.scheduler.Preemptions()
		})
	}
	if finished < 8*int64(*seeds) || min(accepted, preemptions) < int64(*seeds) {
		t.Errorf("the runs were too gentle: %d sequences finished, %d drafts accepted, %d preemptions", finished, accepted, preemptions)
	}
}
