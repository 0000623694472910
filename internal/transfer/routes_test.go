package transfer

import (
	"math/rand/v2"
	"strings"
	"testing"
)

// randomLayout cuts layers unevenly, and gives each tensor rank the KV heads of its query heads, which may overlap.
func randomLayout(r *rand.Rand, layers, heads int) (members []Member) {
	tensor := 1 + r.IntN(9)
	for from := 0; from < layers; {
		stage := Range{from, from + 1 + r.IntN(layers-from)}
		for i := range tensor {
			members = append(members, Member{Shard: Shard{stage, Range{i * heads / tensor, ((i+1)*heads + tensor - 1) / tensor}}})
		}
		from = stage.To
	}
	r.Shuffle(len(members), func(i, j int) { members[i], members[j] = members[j], members[i] })
	return members
}

// D5: every head of every layer of a receiver comes once, from a rank that has it.
func TestD5_RoutesCoverAShardExactly(t *testing.T) {
	for seed := range uint64(500) {
		r := rand.New(rand.NewPCG(seed, 0))
		layers, heads := 1+r.IntN(9), 1+r.IntN(8)
		senders := randomLayout(r, layers, heads)
		for replica, receiver := range randomLayout(r, layers, heads) {
			own := receiver.Shard
			routes, err := Routes(own, senders, replica)
			cells, area := map[[2]int]bool{}, 0
			for _, route := range routes {
				s := route.Shard
				if !own.covers(s) || !senders[route.Sender].Shard.covers(s) {
					t.Fatalf("seed %d: %+v is outside %+v or its sender", seed, route, own)
				}
				for i := range s.Layers.Len() * s.Heads.Len() {
					cells[[2]int{s.Layers.From + i/s.Heads.Len(), s.Heads.From + i%s.Heads.Len()}] = true
					area++
				}
			}
			if want := own.Layers.Len() * own.Heads.Len(); err != nil || area != want || len(cells) != want {
				t.Fatalf("seed %d: %+v has routes %+v (%v)", seed, own, routes, err)
			}
		}
	}
}

func TestEqualReceiversSpreadOverEqualSenders(t *testing.T) {
	shard := Shard{Range{0, 2}, Range{0, 1}}
	for replica := range 4 {
		if routes, _ := Routes(shard, []Member{{Shard: shard}, {Shard: shard}}, replica); len(routes) != 1 || routes[0].Sender != replica%2 {
			t.Errorf("replica %d has %+v", replica, routes)
		}
	}
}

func TestAHoleAmongTheSendersIsNamed(t *testing.T) {
	_, err := Routes(Shard{Range{0, 4}, Range{0, 2}}, []Member{{Shard: Shard{Range{0, 4}, Range{0, 1}}}, {Shard: Shard{Range{0, 3}, Range{1, 2}}}}, 0)
	if err == nil || !strings.Contains(err.Error(), "head 1 of layer 3") {
		t.Errorf("got %v", err)
	}
}
