package policy

import "testing"

// listed is an index with a directory of its own.
type listed struct {
	*Index
	directory *Directory
}

func newListed(hashes ...uint64) listed {
	x := listed{NewIndex(), &Directory{}}
	x.Store(hashes)
	return x
}

func (x listed) match(hashes []uint64) int {
	matched := make([]int32, 1)
	x.directory.Apply(0, x.Changes())
	x.directory.Match(hashes, matched)
	return int(matched[0])
}

func expectMatch(t *testing.T, x listed, want int) {
	t.Helper()
	if got := x.match([]uint64{1, 2, 3, 4}); got != want {
		t.Errorf("matched %d blocks, want %d", got, want)
	}
}

func TestOnlyGuessesAge(t *testing.T) {
	x := newListed(1, 4)
	expectMatch(t, x, 1)
	x.Guess([]uint64{1, 2, 3})
	x.Age()
	expectMatch(t, x, 4)
	x.Store([]uint64{2})
	x.Age()
	expectMatch(t, x, 2)
	x.Guess([]uint64{3})
	x.Remove([]uint64{3, 2})
	expectMatch(t, x, 1)
	if x.Len() != 2 {
		t.Errorf("%d blocks, want 2", x.Len())
	}
}

func TestGuessesAreBounded(t *testing.T) {
	x, hashes := newListed(1), make([]uint64, maxGuesses/2)
	for round := range 6 {
		for i := range hashes {
			hashes[i] = uint64(10 + round*len(hashes) + i)
		}
		x.Guess(hashes)
		x.Changes()
	}
	if _, hasLatest := x.young[hashes[0]]; x.Len() > 2*maxGuesses+1 || !hasLatest || len(x.reported) != 1 {
		t.Errorf("%d blocks, of which %d are reported; has the latest: %v", x.Len(), len(x.reported), hasLatest)
	}
}

func TestSequence(t *testing.T) {
	var s Sequence
	for i, step := range []struct {
		id   int64
		hash uint64 // 0 for created
		want Arrival
	}{
		{0, 0, InOrder}, {1, 11, InOrder}, {1, 11, Repeated},
		{4, 14, AfterGap}, {2, 12, Late}, {2, 12, Repeated}, {5, 15, InOrder},
		{0, 0, AfterRestart}, {1, 11, InOrder}, {2, 12, InOrder},
		{1, 21, AfterRestart}, {2, 22, InOrder}, // its created was lost
		{5000, 23, AfterGap}, {7, 31, AfterRestart}, {8, 32, InOrder},
	} {
		if got := s.Place(step.id, step.hash == 0, []uint64{step.hash}); got != step.want {
			t.Errorf("step %d: arrival %d, want %d", i, got, step.want)
		}
	}
}

func TestLostRemovalIsNotBelievedForEver(t *testing.T) {
	x := newListed(1, 2, 3)
	x.Apply(Repeated, nil, []uint64{1})
	x.Apply(AfterGap, []uint64{1}, nil)
	x.Apply(Late, []uint64{4}, nil)
	expectMatch(t, x, 4)
	x.Age()
	x.Age()
	expectMatch(t, x, 1)
}
